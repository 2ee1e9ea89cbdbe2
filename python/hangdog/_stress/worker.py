"""Takes orders from hangdog, one JSON line each, and carries them out on an adapter."""

from __future__ import annotations

import functools
import gc
import importlib.util
import json
import mmap
import os
import sys
import threading
import traceback
from typing import IO, Any

from .arrays import CannotStart, NumpyArrays, TorchArrays, require
from .burst import BadReturn, Burst, Json
from .context import Context, Experts

ARRAYS = ("numpy", "torch")
CONTRACTS = ("per-rank", "per-expert")


def declared(adapter: Any, trait: str, default: str) -> list[Any]:
    """The values of a trait that is one name or several."""
    value = getattr(adapter, trait, default)
    return list(value) if isinstance(value, (tuple, list, set, frozenset, dict)) else [value]


def load_class(module_name: str, class_name: str) -> Any:
    if module_name.endswith(".py"):
        spec = importlib.util.spec_from_file_location(os.path.basename(module_name)[:-3], module_name)
        if spec is None or spec.loader is None or not os.path.isfile(module_name):
            raise CannotStart(f"there is no file {module_name}")
        sys.path.insert(0, os.path.dirname(os.path.abspath(module_name)))
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        module = require(module_name)
    found = functools.reduce(lambda owner, name: getattr(owner, name, None), class_name.split("."), module)  # type: ignore[arg-type,return-value]
    if not isinstance(found, type):
        raise CannotStart(f"{module_name} has no class {class_name}")
    for trait, allowed in (("arrays", ARRAYS), ("contract", CONTRACTS)):
        if not set(declared(found, trait, allowed[0])) <= set(allowed):
            raise CannotStart(f"{class_name}.{trait} is {getattr(found, trait)!r}, not one of {allowed}")
    return found


def methods_of(case: Json) -> list[str]:
    return [case["method"], "combine"] if "experts" in case else [case["method"]]


def lacks(adapter: Any, arrays: NumpyArrays, case: Json, absent: list[str]) -> str | None:
    """Why the adapter cannot run a case, if it cannot. It lacks the `absent` methods, which are one reason."""
    name, method, dtype, shape = type(adapter).__name__, case["method"], case["dtype"], case.get("experts")
    if any(needed in absent for needed in methods_of(case)):
        return f"{name} has no {', '.join(absent)}"
    if dtype not in declared(adapter, "dtypes", dtype):
        return f"{dtype} is not among {name}.dtypes"
    for needed in [dtype, shape["combine_dtype"]] if shape else [dtype]:
        if arrays.dtype(needed) is None:
            return f"this {arrays.name} has no {needed}"
    if shape and shape["contract"] not in declared(adapter, "contract", CONTRACTS[0]):
        return f"{name}.contract is not {shape['contract']}"
    reason = adapter.lacks(method, dtype) if hasattr(adapter, "lacks") else None
    return str(reason) if reason else None


def describe(frame: traceback.FrameSummary) -> Json:
    is_users = not frame.filename.startswith((sys.prefix + "/lib", sys.base_prefix + "/lib", "<"))
    place = {"function": frame.name, "file": frame.filename, "line": frame.lineno}
    return {**place, "python": True, "user": is_users, "source": frame.line}


def open_memory(path: str) -> memoryview:
    with open(path, "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0))


class Worker:
    def __init__(self, channel: IO[bytes]) -> None:
        self.channel = channel

    def send(self, **message: Any) -> None:
        self.channel.write(json.dumps(message).encode() + b"\n")
        self.channel.flush()

    def receive(self) -> Any:
        return json.loads(self.channel.readline() or "null")

    def share(self, value: Any) -> list[Any]:
        self.send(share=json.dumps(value))
        return [json.loads(text) for text in self.receive()]

    def serve(self) -> None:
        setup = self.receive()
        if setup["torch_backend"]:
            require("torch")
            from .torch_adapter import TorchAdapter

            adapter_class: Any = TorchAdapter
        else:
            adapter_class = load_class(*setup["adapter"])
        if getattr(adapter_class, "arrays", "numpy") == "torch":
            arrays: NumpyArrays = TorchArrays(setup["device"], setup["world"]["local_rank"])
        elif setup["device"] == "cpu":
            arrays = NumpyArrays()
        else:
            raise CannotStart(f'--device needs an adapter with arrays = "torch", which {adapter_class.__name__} is not')
        shapes = tuple(Experts(**case["experts"]) for case in setup["cases"] if "experts" in case)
        context = Context(**setup["world"], device=arrays.device, shapes=shapes, share=self.share)
        adapter = (
            adapter_class(context, arrays, setup["torch_backend"]) if setup["torch_backend"] else adapter_class(context)
        )
        methods = {method for case in setup["cases"] for method in methods_of(case)}
        absent = sorted(method for method in methods if not callable(getattr(adapter, method, None)))
        reasons = [lacks(adapter, arrays, case, absent) for case in setup["cases"]]
        # Or a collection would now and then go through all that has been imported, inside a timed call.
        gc.freeze()
        self.send(ready={"library": str(getattr(adapter, "version", "")), "lacks": reasons})

        arena, pulse = open_memory(setup["arena"]), open_memory(setup["pulse"]).cast("Q")
        while order := self.receive():
            self.send(done=Burst(adapter, arrays, context, order, pulse).run(arena[: order["arena_bytes"]]))
        gc.unfreeze()
        getattr(adapter, "close", lambda: None)()
        self.send(closed={})

    def report(self, error: BaseException) -> None:
        if isinstance(error, CannotStart):
            self.send(usage=str(error))
            return
        frames = [] if isinstance(error, BadReturn) else traceback.extract_tb(error.__traceback__)
        own_folder = os.path.dirname(__file__)
        stack = [describe(frame) for frame in reversed(frames)]
        users = [frame for frame in stack if os.path.dirname(frame["file"]) != own_folder]
        if users:
            traceback.print_exception(type(error), error, error.__traceback__)
        summary = str(error) if isinstance(error, BadReturn) else f"{type(error).__name__}: {error}"
        self.send(failed={"message": summary, "stack": users or stack})


def main(channel: IO[bytes]) -> None:
    worker = Worker(channel)
    try:
        worker.serve()
    except BaseException as error:
        worker.report(error)
        # Until hangdog ends this process: leaving now would make the other ranks fail, and hide who was first.
        threading.Event().wait()
