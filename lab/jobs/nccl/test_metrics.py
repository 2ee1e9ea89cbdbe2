"""Tests that every rank runs, under pytest-timeout."""

import threading

import gpus
import pytest
import torch
import torch.distributed as dist


@pytest.fixture(scope="module")
def rank():
    gpus.take_one()
    dist.init_process_group("nccl")
    dist.barrier()
    yield dist.get_rank()
    dist.destroy_process_group()


def total(value):
    tensor = torch.tensor([value], device="cuda")
    dist.all_reduce(tensor)
    return tensor.item()


def flush_metrics(pending):
    flushed = threading.Semaphore(pending)
    flushed.acquire()


def test_total_is_a_number(rank):
    assert isinstance(total(1.0), float)


@pytest.mark.timeout(10, method="thread", func_only=True)
def test_total_after_a_flush(rank):
    flush_metrics(pending=0 if rank == 1 else 1)
    assert isinstance(total(1.0), float)
