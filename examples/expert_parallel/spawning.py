"""A test harness that hangs whenever a rank raises: the parent waits for every rank, and they for the dead one."""

from __future__ import annotations

import multiprocessing
from multiprocessing.synchronize import Barrier


def run_rank(rank: int, barrier: Barrier, results: multiprocessing.Queue[int]) -> None:
    barrier.wait()
    if rank == 2:
        raise ValueError("more tokens than the buffer holds")
    barrier.wait()
    results.put(rank)


if __name__ == "__main__":
    barrier = multiprocessing.Barrier(4)
    results: multiprocessing.Queue[int] = multiprocessing.Queue()
    for rank in range(4):
        multiprocessing.Process(target=run_rank, args=(rank, barrier, results)).start()
    print([results.get() for _ in range(4)])
