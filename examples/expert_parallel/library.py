"""A small expert-parallel library over shared memory, with a bug that its own test cannot see.

Dispatch writes tokens straight into a peer's buffer. Combine leaves its result in the same buffer, to save memory.
A rank that is quick to start the next round therefore overwrites a result that a slower one has not yet copied.
"""

from __future__ import annotations

import mmap
import os
import tempfile
import time
from typing import Any, Callable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class ExpertParallel:
    def __init__(
        self,
        rank: int,
        ranks: int,
        shape: tuple[int, int, int],
        experts_per_rank: int,
        all_gather: Callable[[str], list[str]],
        shares_buffer: bool,
    ) -> None:
        self.rank, self.ranks, self.experts_per_rank, self.shares_buffer = rank, ranks, experts_per_rank, shares_buffer
        max_tokens, hidden, top_k = shape
        layout = np.dtype(
            [
                ("generations", np.int64, (ranks,)),
                ("counts", np.int64, (ranks,)),
                ("tokens", np.float32, (ranks, max_tokens, hidden)),
                ("ids", np.int32, (ranks, max_tokens, top_k)),
                ("weights", np.float32, (ranks, max_tokens, top_k)),
                ("returned", np.float32, (ranks, max_tokens, hidden)),
                ("result", np.float32, (max_tokens, hidden)),
            ]
        )
        self.file = tempfile.TemporaryFile(dir="/dev/shm")  # noqa: SIM115 (it lives as long as the library)
        self.file.truncate(layout.itemsize)
        files = [os.open(path, os.O_RDWR) for path in all_gather(f"/proc/{os.getpid()}/fd/{self.file.fileno()}")]
        self.windows = [np.frombuffer(mmap.mmap(file, 0), dtype=layout)[0] for file in files]
        self.own, self.generation = self.windows[rank], 0

    def barrier(self) -> None:
        self.generation += 1
        for window in self.windows:
            window["generations"][self.rank] = self.generation
        while self.own["generations"].min() < self.generation:
            time.sleep(20e-6)

    def dispatch(self, tokens: Array, ids: Array, weights: Array) -> list[Array]:
        """Sends each token once to every rank that owns one of its experts."""
        self.sent = [(ids // self.experts_per_rank == peer).any(axis=1) for peer in range(self.ranks)]
        for window, chosen in zip(self.windows, self.sent):
            count = window["counts"][self.rank] = chosen.sum()
            for name, rows in (("tokens", tokens), ("ids", ids), ("weights", weights)):
                window[name][self.rank, :count] = rows[chosen]
        self.barrier()
        self.counts = self.own["counts"].copy()
        arrived = np.arange(self.own["tokens"].shape[1]) < self.counts[:, None]
        return [self.own[name][arrived] for name in ("tokens", "ids", "weights")]

    def combine(self, rows: Array) -> Array:
        """Sums the experts' outputs for each token. The result is valid until the next call."""
        for window, part in zip(self.windows, np.split(rows, self.counts.cumsum()[:-1])):
            window["returned"][self.rank, : len(part)] = part
        self.barrier()
        buffer = self.own["tokens"][(self.rank + 1) % self.ranks] if self.shares_buffer else self.own["result"]
        result: Array = buffer[: len(self.sent[0])]
        result[:] = 0
        for returned, chosen in zip(self.own["returned"], self.sent):
            result[chosen] += returned[: chosen.sum()]
        self.barrier()
        return result
