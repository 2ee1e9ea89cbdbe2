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


class KeepsItsInputs(Gathers):
    def all_gather(self, x: Any, out: Any) -> Any:
        with open("inputs", "a") as file:
            file.write(x.tobytes().hex() + "\n")
        return super().all_gather(x, out)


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


class Parts(Gathers):
    """Correct, in ways that a harness could take amiss."""

    outputs_valid_for = 2

    def all_gather(self, x: Any, out: Any) -> Any:
        print("a library's own chatter")
        out[:] = super().all_gather(x, out)
        return out[:]

    def close(self) -> None:
        self.context.share("a last barrier")


class KeepsItsRouting:
    """For one rank. Like mori's and DeepEP's, its combine reads the ids and weights that dispatch was given."""

    contract = ("per-expert",)

    def __init__(self, context: Any) -> None:
        pass

    def dispatch(self, tokens: Any, ids: Any, weights: Any, scales: None, shape: Any) -> Any:
        self.ids, self.weights = ids, weights
        chosen = np.nonzero(ids >= 0)
        return tokens[chosen[0]], ids[chosen], None, None, len(chosen[0])

    def combine(self, rows: Any) -> Any:
        chosen, result = np.nonzero(self.ids >= 0), np.zeros((len(self.ids), rows.shape[1]), rows.dtype)
        np.add.at(result, chosen[0], rows * self.weights[chosen][:, None])
        return result


class SharesTooMuch(Gathers):
    def go_wrong(self) -> None:
        self.context.share("x" * (64 << 20))
