"""Adapters for `hangdog stress`: a slow but correct all-gather, and ways for one to go wrong."""

import threading
import time
from typing import Any

import numpy as np


class Gathers:
    dtypes = ("f32", "i32")

    def __init__(self, context: Any) -> None:
        self.context, self.calls = context, 0

    def go_wrong(self) -> None:
        pass

    def all_gather(self, x: Any, out: Any) -> Any:
        self.calls += 1
        if (self.context.rank, self.calls) == (1, 5):
            self.go_wrong()
        return np.frombuffer(bytes.fromhex("".join(self.context.share(x.tobytes().hex()))), dtype=x.dtype)


class Raises(Gathers):
    def go_wrong(self) -> None:
        raise ValueError("out of credits")


class Deadlocks(Gathers):
    def go_wrong(self) -> None:
        threading.Event().wait()


class Dawdles(Gathers):
    def go_wrong(self) -> None:
        time.sleep(4)


class Truncates(Gathers):
    def all_gather(self, x: Any, out: Any) -> Any:
        return super().all_gather(x, out)[1:]


class ReusesItsOutput(Gathers):
    def all_gather(self, x: Any, out: Any) -> Any:
        if self.calls == 0:
            self.output = np.empty_like(out)
        self.output[:] = super().all_gather(x, out)
        return self.output


class Overpromises(ReusesItsOutput):
    outputs_valid_for = 1
