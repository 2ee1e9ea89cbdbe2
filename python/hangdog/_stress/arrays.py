"""The little that the worker needs of numpy or of torch, behind one interface."""

from __future__ import annotations

import ctypes
import importlib
import sys
import time
from typing import Any

Array = Any

# The names of hangdog's types in numpy and torch. Block floats move as bytes.
TYPE_NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "e4m3fn": "float8_e4m3fn",
    "e4m3fnuz": "float8_e4m3fnuz",
    "e5m2": "float8_e5m2",
    "i64": "int64",
    "i32": "int32",
    "i16": "int16",
    "i8": "int8",
    "u8": "uint8",
    "bfp8": "uint8",
}
# About a millisecond of a GPU's time.
TIMED_CYCLES = 2_000_000


class CannotStart(Exception):
    """The run was asked for in a way that cannot work. It says nothing of the library."""


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name is None or not f"{module}.".startswith(f"{error.name}."):
            raise
        remedy = "put it on PYTHONPATH, or name an interpreter that has it with --python"
        raise CannotStart(f"{sys.executable} cannot import {module}: {remedy}") from None


class NumpyArrays:
    """Arrays that lie directly in the memory that hangdog fills and checks."""

    name = "numpy"
    device: Any = "cpu"
    is_queued = False

    def __init__(self) -> None:
        self.module = require(self.name)

    def dtype(self, name: str) -> Any:
        return getattr(self.module, TYPE_NAMES[name], None)

    def is_array(self, value: object) -> bool:
        return isinstance(value, self.module.ndarray)

    def upload(self, memory: memoryview) -> Array:
        return self.module.frombuffer(memory, dtype=self.module.uint8)

    def download(self, arena: Array, memory: memoryview) -> None:
        pass

    def empty(self, size: int) -> Array:
        return self.module.empty(size, dtype=self.module.uint8)

    def flat(self, array: Array) -> Array:
        return self.module.ascontiguousarray(array).reshape(-1)

    def view(self, array: Array, dtype: str, *shape: int) -> Array:
        """The same bytes as another type."""
        return self.flat(array).view(self.dtype(dtype)).reshape(shape or -1)

    def assign(self, target: Array, source: Array) -> None:
        """Copies bits. `target` is bytes, or has the type of `source`."""
        if target.dtype == self.module.int32:
            target[...] = source.reshape(target.shape)
        else:
            self.copy(self.view(target, "u8"), self.view(source, "u8"))

    def copy(self, target: Array, source: Array) -> None:
        """Both are contiguous bytes."""
        target[:] = source

    def fill(self, target: Array, byte: int) -> None:
        target[:] = byte

    def may_alias(self, result: object, buffer: Array) -> bool:
        """Whether an adapter has handed back its own input, which must then be left as it is."""
        values = result if isinstance(result, (tuple, list)) else (result,)
        start = self.address(buffer)
        return any(self.is_array(value) and 0 <= self.address(value) - start < len(buffer) for value in values)

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def convert(self, array: Array, dtype: str) -> Array:
        return array.astype(self.dtype(dtype))

    def count_up(self, count: int) -> Array:
        return self.module.arange(count)

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def now(self) -> Any:
        return time.perf_counter()

    def seconds(self, start: Any, end: Any) -> float:
        return float(end - start)

    def synchronise(self) -> None:
        pass


class TorchArrays(NumpyArrays):
    """On any device but `cpu`, a burst's memory is uploaded before it and downloaded after it."""

    name = "torch"

    def __init__(self, device: str, local_rank: int) -> None:
        super().__init__()
        torch = self.module
        try:
            self.device = torch.device(device)
        except RuntimeError as error:
            raise CannotStart(f"--device {device}: {error}") from None
        self.is_shared = device == "cpu"
        self.is_queued = self.device.type == "cuda"
        if self.device.type != "cpu":
            self.accelerator: Any = getattr(torch, self.device.type, None)
            if self.accelerator is None or not self.accelerator.is_available():
                raise CannotStart(f"torch {torch.__version__} sees no {self.device.type} device on this host")
            if self.device.index is None:
                self.device = torch.device(self.device.type, local_rank % self.accelerator.device_count())
            if self.device.index >= self.accelerator.device_count():
                raise CannotStart(f"--device {device}: torch sees only {self.accelerator.device_count()} on this host")
            self.accelerator.set_device(self.device)
        if self.is_queued:
            self.cycles_per_second = max(self.time_the_clock() for _ in range(3))

    def time_the_clock(self) -> float:
        """A sleep on the device counts cycles, and their rate differs from one GPU to the next."""
        start = self.now()
        self.module.cuda._sleep(TIMED_CYCLES)
        end = self.now()
        self.synchronise()
        return TIMED_CYCLES / max(self.seconds(start, end), 1e-6)

    def is_array(self, value: object) -> bool:
        return isinstance(value, self.module.Tensor)

    def copy(self, target: Array, source: Array) -> None:
        # On the processor, torch copies and fills bytes far more slowly than the C library does.
        if self.is_shared and source.is_cpu and len(target) == len(source) > 0:
            ctypes.memmove(target.data_ptr(), source.data_ptr(), len(target))
        else:
            super().copy(target, source)

    def fill(self, target: Array, byte: int) -> None:
        if self.is_shared and target.is_cpu and len(target) > 0:
            ctypes.memset(target.data_ptr(), byte, len(target))
        else:
            super().fill(target, byte)

    def upload(self, memory: memoryview) -> Array:
        return super().upload(memory).to(self.device, copy=not self.is_shared)

    def download(self, arena: Array, memory: memoryview) -> None:
        if not self.is_shared:
            super().upload(memory).copy_(arena)

    def empty(self, size: int) -> Array:
        return self.module.empty(size, dtype=self.module.uint8, device=self.device)

    def flat(self, array: Array) -> Array:
        # A tensor of one element or none counts as contiguous at any stride, but only stride 1 can change type.
        return array.contiguous().as_strided((array.numel(),), (1,))

    def address(self, array: Array) -> int:
        return int(array.data_ptr())

    def convert(self, array: Array, dtype: str) -> Array:
        return array.to(self.dtype(dtype))

    def count_up(self, count: int) -> Array:
        return self.module.arange(count, device=self.device)

    def pause(self, seconds: float) -> None:
        if self.is_queued:
            # The queue would absorb a sleep of the host.
            self.module.cuda._sleep(int(seconds * self.cycles_per_second))
        else:
            super().pause(seconds)

    def now(self) -> Any:
        if not self.is_queued:
            return super().now()
        event = self.module.cuda.Event(enable_timing=True)
        event.record()
        return event

    def seconds(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end)) / 1e3 if self.is_queued else super().seconds(start, end)

    def synchronise(self) -> None:
        if self.device.type != "cpu":
            self.accelerator.synchronize()
