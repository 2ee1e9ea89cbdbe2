"""A suite for hangdog to watch. Each test of it is chosen with -k."""

import os
import signal
import threading
import time

import pytest

TRIAL = int(os.environ.get("HANGDOG_TRIAL", "1"))


@pytest.fixture
def device():
    yield
    threading.Event().wait()


def test_teardown_hangs(device):
    pass


@pytest.mark.parametrize("size", [1, 2, 3])
def test_one_size_hangs(size):
    if size == 2:
        threading.Event().wait()


def test_steady():
    pass


def test_flaky():
    assert TRIAL != 2


def test_crashes():
    os.kill(os.getpid(), signal.SIGSEGV)


def test_long_then_quick():
    time.sleep(11 if TRIAL == 1 else 0)


def test_quick_until_it_stops():
    if TRIAL == 2:
        os.kill(os.getpid(), signal.SIGSTOP)


@pytest.mark.parametrize("case", range(9))
def test_pauses_once(case):
    time.sleep(3 if case == 5 else 0)


def test_computes_for_hours():
    total = 0
    for _ in range(10**12):
        total = total * 3 % 1000003 + 1
