"""A suite in which one test keeps its buffers, until reading a result back has to page."""

import mmap
import os
import random

import pytest

KEPT = []


@pytest.fixture(scope="module")
def results():
    with open("results", "w+b") as file:
        for _ in range(64):
            file.write(os.urandom(1 << 20))
        file.flush()
        os.fsync(file.fileno())
        mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        mapped.madvise(mmap.MADV_RANDOM)
        return mapped


def test_layout(results):
    assert len(results) == 64 << 20


@pytest.mark.parametrize("shape", range(5))
def test_gather(shape):
    KEPT.append(b"x" * (24 << 20))


def test_read_back(results):
    for _ in range(10**9):
        results[random.randrange(len(results))]
