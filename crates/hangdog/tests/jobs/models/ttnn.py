"""A model of the documented contract of ttnn's all-gather, on eight chips.

Work is queued, and done in order when the host waits. Memory that is deallocated is given to the next tensor at once.
With MODEL_FAULT=reuse, every gather of one shape writes to the same output.
"""

import enum
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np

FabricConfig = enum.Enum("FabricConfig", "FABRIC_1D FABRIC_2D")
TILE_LAYOUT, ROW_MAJOR_LAYOUT, DRAM_MEMORY_CONFIG, L1_MEMORY_CONFIG = "tile", "row-major", "dram", "l1"
uint8, uint16, int32, float32 = map(np.dtype, ("u1", "u2", "i4", "f4"))
state = SimpleNamespace(fabric=None, queue=[], free={}, outputs={}, waits=0, gathers=0)


class MeshShape:
    def __init__(self, rows, columns):
        self.rows, self.columns = rows, columns


class Tensor:
    def __init__(self, *, tensor, data_type, layout):
        assert tensor.dtype == data_type and (layout != TILE_LAYOUT or not any(n % 32 for n in tensor.shape[-2:]))
        self.values = tensor

    def to_numpy(self):
        return self.values


def get_num_devices():
    return 8


def set_fabric_config(config):
    state.fabric = config


def open_mesh_device(mesh_shape):
    return mesh_shape


def close_mesh_device(mesh_device):
    assert not state.queue
    Path("waits").write_text(f"{state.gathers} gathers in {state.waits} waits")


def allocate(mesh, shape, dtype):
    free = state.free.setdefault((shape, dtype), [])
    return SimpleNamespace(mesh=mesh, memory=free.pop() if free else np.zeros(shape, dtype))


def deallocate(tensor):
    state.free[tensor.memory.shape, tensor.memory.dtype].append(tensor.memory)
    tensor.memory = None


def from_host_shards(tensors, mesh_shape):
    assert len(tensors) == mesh_shape.rows * mesh_shape.columns
    return np.stack([tensor.values for tensor in tensors])


def to_device(tensor, device, memory_config=None):
    made = allocate(device, tensor.shape, tensor.dtype)
    memory = made.memory
    state.queue.append(("write", lambda: np.copyto(memory, tensor)))
    return made


def all_gather(input_tensor, dim, *, cluster_axis=None, memory_config=None):
    assert state.fabric, "the fabric has not been started"
    source, mesh = input_tensor.memory, input_tensor.mesh
    group = {None: len(source), 1: mesh.columns}[cluster_axis]
    shape = tuple(extent * group if axis == dim + 1 else extent for axis, extent in enumerate(source.shape))
    result = allocate(mesh, shape, source.dtype)
    if os.environ.get("MODEL_FAULT") == "reuse":
        result.memory = state.outputs.setdefault((shape, source.dtype), result.memory)
    target = result.memory

    def gather():
        for first in range(0, len(source), group):
            target[first : first + group] = np.concatenate(source[first : first + group], dim)

    state.queue.append(("gather", gather))
    return result


def synchronize_device(device):
    gathers = [kind for kind, _ in state.queue].count("gather")
    state.gathers, state.waits = state.gathers + gathers, state.waits + bool(gathers)
    while state.queue:
        state.queue.pop(0)[1]()


def from_device(tensor):
    synchronize_device(tensor.mesh)
    return tensor.memory.copy()


def get_device_tensors(tensor):
    return [Tensor(tensor=shard, data_type=shard.dtype, layout=ROW_MAJOR_LAYOUT) for shard in tensor]
