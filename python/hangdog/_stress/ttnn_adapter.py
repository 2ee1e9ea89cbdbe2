"""ttnn's all-gather, with a chip for each rank. It stands alone, so a copy runs as `--backend python:FILE.py:Ttnn`."""

from __future__ import annotations

from typing import Any, ClassVar

import ttnn

# bf16 travels as its bits, in pages of the same size, since a conversion from numpy would not keep every NaN.
TYPES = {"bf16": "uint16", "f32": "float32", "i32": "int32", "u8": "uint8"}


class Ttnn:
    arrays = "mesh"
    dtypes = tuple(TYPES)
    plan_options: ClassVar = {"memory": ("DRAM", "L1")}

    def __init__(self, context: Any) -> None:
        self.ranks, self.chips = context.ranks, ttnn.get_num_devices()
        # The smallest groups of the plan are the rows of the mesh.
        self.columns = min(case.group for case in context.cases)
        self.shape = ttnn.MeshShape(self.ranks // self.columns, self.columns)
        self.version = f"ttnn on a mesh of {self.ranks // self.columns}x{self.columns}"
        self.mesh: Any = None
        if 1 < self.ranks <= self.chips:
            is_line = self.columns == self.ranks
            ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D if is_line else ttnn.FabricConfig.FABRIC_2D)
            self.mesh = ttnn.open_mesh_device(self.shape)

    def lacks(self, method: str, dtype: str, case: Any) -> str | None:
        if self.mesh is None:
            return f"a gather needs two chips or more, and one for each rank: ttnn sees {self.chips}, for {self.ranks}"
        return None if case.group in (self.columns, self.ranks) else "a group is a row of the mesh, or all of it"

    def memory(self, case: Any) -> Any:
        return getattr(ttnn, f"{case.options['memory']}_MEMORY_CONFIG")

    def upload(self, shards: list[Any], case: Any) -> Any:
        layout = ttnn.TILE_LAYOUT if case.shard and case.shard.is_tiled else ttnn.ROW_MAJOR_LAYOUT
        dtype = getattr(ttnn, TYPES[case.dtype])
        shaped = shards if case.shard else [shard.reshape(1, 1, 1, -1) for shard in shards]
        tensors = [ttnn.Tensor(tensor=shard, data_type=dtype, layout=layout) for shard in shaped]
        return ttnn.to_device(ttnn.from_host_shards(tensors, self.shape), self.mesh, memory_config=self.memory(case))

    def all_gather(self, x: Any, case: Any) -> Any:
        return self.all_gather_tensor(x, 3, self.ranks, case)

    def all_gather_tensor(self, x: Any, dim: int, group: int, case: Any) -> Any:
        axis = None if group == self.ranks else 1
        return ttnn.all_gather(x, dim, cluster_axis=axis, memory_config=self.memory(case))

    def release(self, x: Any) -> None:
        """As a model does, so that the next result may be given this memory while the gather is still queued."""
        ttnn.deallocate(x)

    def synchronise(self) -> None:
        ttnn.synchronize_device(self.mesh)

    def download(self, result: Any, case: Any) -> list[Any]:
        shards = [tensor.to_numpy() for tensor in ttnn.get_device_tensors(ttnn.from_device(result))]
        ttnn.deallocate(result)
        return shards if case.shard else [shard.reshape(-1) for shard in shards]

    def close(self) -> None:
        ttnn.close_mesh_device(self.mesh)
