"""JAX's collectives, with a device for each rank. It stands alone, so a copy runs as `--backend python:FILE.py:Jax`."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "ranks"
# What hangdog gives as bits.
FLOATS = {"bf16": "bfloat16", "e4m3fn": "float8_e4m3fn", "e4m3fnuz": "float8_e4m3fnuz", "e5m2": "float8_e5m2"}
SUMS = ("all_reduce", "reduce_scatter")


class Jax:
    arrays = "mesh"

    def __init__(self, context: Any) -> None:
        # Without an accelerator, the processor is made into as many devices as there are ranks.
        jax.config.update("jax_num_cpu_devices", context.ranks)
        jax.config.update("jax_enable_x64", True)
        self.ranks, self.devices = context.ranks, jax.local_devices()[: context.ranks]
        self.sharding = NamedSharding(Mesh(np.array(self.devices), (AXIS,)), PartitionSpec(AXIS))
        self.version = f"jax {jax.__version__} on {len(self.devices)} {self.devices[0].platform} devices"
        self.programs: dict[tuple[Any, int], Any] = {}
        self.queued: list[Any] = []

    def lacks(self, method: str, dtype: str) -> str | None:
        if len(self.devices) < self.ranks:
            return f"JAX sees {len(self.devices)} of the {self.ranks} devices that --ranks asks for"
        return None

    def collective(self, case: Any, turn: int, x: Any) -> Any:
        """What one device does. `turn` is a broadcast's root or a send's shift."""
        ranks = self.ranks
        if case.method == "all_reduce":
            return lax.psum(x, AXIS)
        if case.method == "reduce_scatter":
            return lax.psum_scatter(x, AXIS, tiled=True)
        if case.method == "all_to_all":
            return lax.all_to_all(x, AXIS, 0, 0, tiled=True)
        if case.method == "broadcast":
            return lax.psum(x * (lax.axis_index(AXIS) == turn), AXIS)
        if case.method == "send_recv":
            return lax.ppermute(x, AXIS, [(rank, (rank + turn) % ranks) for rank in range(ranks)])
        groups = np.arange(ranks).reshape(-1, case.group).tolist()
        return lax.all_gather(x, AXIS, axis=case.shard.dim if case.shard else 0, axis_index_groups=groups, tiled=True)

    def device_type(self, case: Any) -> Any:
        """Data that is only moved goes as integers, since XLA may widen a narrow float and so change its NaNs."""
        name = FLOATS.get(case.dtype) or {"f": "float", "i": "int", "u": "uint"}[case.dtype[0]] + case.dtype[1:]
        dtype = jax.numpy.dtype(name)
        return dtype if case.method in SUMS else np.dtype(f"u{dtype.itemsize}")

    def prepare(self, case: Any) -> None:
        """Compiles, which inside a burst would let every device catch up."""
        dtype, spec = self.device_type(case), self.sharding.spec
        shape = case.shard.shape if case.shard else (case.size // dtype.itemsize,)
        x = jax.ShapeDtypeStruct((self.ranks, *shape), dtype, sharding=self.sharding)
        for turn in range(self.ranks if case.method in ("broadcast", "send_recv") else 1):

            def on_one_device(block: Any, turn: int = turn) -> Any:
                return self.collective(case, turn, block[0])[None]

            program = jax.shard_map(on_one_device, mesh=self.sharding.mesh, in_specs=spec, out_specs=spec)
            self.programs[case, turn] = jax.jit(program).lower(x).compile()

    def upload(self, shards: list[Any], case: Any) -> Any:
        blocks = [
            jax.device_put(shard.view(self.device_type(case))[None], to) for shard, to in zip(shards, self.devices)
        ]
        x = jax.make_array_from_single_device_arrays((self.ranks, *shards[0].shape), self.sharding, blocks)
        self.queued.append(x)
        return x

    def run(self, x: Any, turn: int = 0, *, case: Any) -> Any:
        self.queued.append(self.programs[case, turn](x))
        return self.queued[-1]

    all_gather = all_reduce = reduce_scatter = all_to_all = broadcast = send_recv = run

    def all_gather_tensor(self, x: Any, dim: int, group: int, case: Any) -> Any:
        return self.run(x, case=case)

    def release(self, x: Any) -> None:
        x.delete()

    def synchronise(self) -> None:
        jax.block_until_ready(self.queued)
        self.queued.clear()

    def download(self, result: Any, case: Any) -> list[Any]:
        bits = f"u{result.dtype.itemsize}" if case.dtype in FLOATS else f"{case.dtype[0]}{result.dtype.itemsize}"
        return list(np.asarray(result).view(bits))
