"""Runs one burst for all ranks at once, on an adapter whose one process drives every device."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from .arrays import Array, NumpyArrays
from .burst import Burst
from .context import Case, Context
from .driven import BadReturn, Driven, Json

TILE_SIDE = 32
# numpy has none of these, so they are given as their bits.
BITS = {"bf16": "uint16", "e4m3fn": "uint8", "e4m3fnuz": "uint8", "e5m2": "uint8"}


def from_tiles(flat: Array, shape: Sequence[int]) -> Array:
    """hangdog's bytes lie tile by tile, and a library takes the tensor itself."""
    tiles = flat.reshape(-1, shape[-1] // TILE_SIDE, TILE_SIDE, TILE_SIDE)
    return tiles.swapaxes(1, 2).reshape(shape)


def to_tiles(tensor: Array) -> Array:
    return tensor.reshape(-1, TILE_SIDE, tensor.shape[-1] // TILE_SIDE, TILE_SIDE).swapaxes(1, 2)


class MeshBurst(Burst):
    """Every input is uploaded before the first call, and no result is downloaded before the last."""

    def __init__(
        self, driven: Driven, arrays: NumpyArrays, context: Context, orders: list[Json], pulse: memoryview
    ) -> None:
        # There is one host thread, so it takes whatever delay or fault any rank has drawn.
        rounds = []
        for plans in zip(*(order["rounds"] for order in orders)):
            delay = next((plan["delays"][0] for plan in plans if plan["delays"][0]), None)
            if delay and delay["point"] == "inside":
                delay["point"] = "before"
            action = next((plan["action"] for plan in plans if plan["action"]), None)
            rounds.append({**plans[0], "delays": [delay, None], "action": action, "ranks": plans})
        super().__init__(driven, arrays, context, {**orders[0], "rounds": rounds}, pulse)

    def run_all(self, memories: list[memoryview]) -> Json:
        self.arenas, rounds = [self.arrays.upload(memory) for memory in memories], self.order["rounds"]
        cases = [self.driven.cases[plan["case"]] for plan in rounds]
        inputs = []
        for index, (plan, case) in enumerate(zip(rounds, cases)):
            self.pulse[0] = index << 2 | 1
            inputs.append(self.driven.method("upload", case)(self.shards(plan, case)))
        self.synchronise()

        start, results = time.perf_counter(), []
        for index, (plan, case, x) in enumerate(zip(rounds, cases, inputs)):
            results.append(self.call(index, case.method, (x, *arguments_of(plan, case)), []))
            self.pulse[0] |= 1
            if self.driven.has("release") and results[-1] is not x:
                self.driven.method("release", case)(x)
        self.synchronise()
        # A call only queues its work, so each round gets an equal share of the whole.
        seconds = max(0.0, time.perf_counter() - start - self.paused) / len(rounds)

        for index, (plan, case, result) in enumerate(zip(rounds, cases, results)):
            self.pulse[0] = index << 2 | 1
            self.store(plan, case, self.driven.method("download", case)(result))
        self.pulse[0] &= ~1
        return self.report([seconds] * len(rounds))

    def views(self, plan: Json, case: Case, buffer: str) -> list[Array]:
        dtype, spans = BITS.get(case.dtype) or self.arrays.dtype(case.dtype), [own[buffer] for own in plan["ranks"]]
        return [arena[span["start"] : span["end"]].view(dtype) for arena, span in zip(self.arenas, spans)]

    def shards(self, plan: Json, case: Case) -> list[Array]:
        """Copies, which the library may keep."""
        views, shard = self.views(plan, case, "input"), case.shard
        if shard:
            views = [from_tiles(view, shard.shape) if shard.is_tiled else view.reshape(shard.shape) for view in views]
        return [view.copy() for view in views]

    def store(self, plan: Json, case: Case, results: Any) -> None:
        if not isinstance(results, (tuple, list)) or len(results) != len(self.arenas):
            raise BadReturn(f"{self.driven.name}.download must return a list of {len(self.arenas)} numpy arrays")
        for rank, (target, result) in enumerate(zip(self.views(plan, case, "output"), results)):
            shape = list(case.shard.shape if case.shard else target.shape)
            if case.shard:
                shape[case.shard.dim] *= case.group
            self.driven.checked(self.arrays, ("download", f"rank {rank}"), result, target.dtype, shape)
            target[:] = (to_tiles(result) if case.shard and case.shard.is_tiled else result).reshape(-1)


def arguments_of(plan: Json, case: Case) -> list[int]:
    """Rank 0's first argument is the root of a broadcast, and its target is the shift of a send."""
    return [case.shard.dim, case.group] if case.shard else list(plan["arguments"][:1])
