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
from .burst import Burst
from .context import Context
from .driven import BadReturn, Driven, Json, case_of, check_traits
from .mesh import MeshBurst

# For each shipped adapter, the package that it drives and its class.
SHIPPED = {"mori": ("mori", "Mori"), "deepep": ("deep_ep", "DeepEp"), "ttnn": ("ttnn", "Ttnn"), "jax": ("jax", "Jax")}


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
    check_traits(found)
    return found


def class_for(setup: Json) -> Any:
    if "adapter" in setup:
        return load_class(*setup["adapter"])
    name = setup.get("shipped", "torch")
    package, class_name = SHIPPED.get(name, ("torch", "TorchAdapter"))
    require(package)
    if name in ("mori", "deepep"):
        require("torch")
    return load_class(f"{__package__}.{name}_adapter", class_name)


def arrays_for(adapter_class: Any, device: str, local_rank: int) -> NumpyArrays:
    if getattr(adapter_class, "arrays", "numpy") == "torch":
        return TorchArrays(device, local_rank)
    if device != "cpu":
        raise CannotStart(f'--device needs an adapter with arrays = "torch", which {adapter_class.__name__} is not')
    return NumpyArrays()


def prepare(driven: Driven, arrays: NumpyArrays, context: Context) -> list[str | None]:
    """Gives the reason to skip each case, and has the adapter get ready for those that no rank skips."""
    reasons = [driven.lacks(arrays, case) for case in driven.cases]
    if driven.takes_case("prepare"):
        for case, *skips in zip(driven.cases, *context.share([reason is not None for reason in reasons])):
            if not any(skips):
                driven.adapter.prepare(case=case)
    return reasons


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
        adapter_class = class_for(setup)
        is_mesh, paths = getattr(adapter_class, "arrays", None) == "mesh", [setup["arena"]]
        if is_mesh:
            self.send(mesh={})
            # Rank 0's worker gets every rank's buffers, and the others are not needed.
            if not (paths := self.receive()):
                return
        cases = tuple(case_of(adapter_class, told) for told in setup["cases"])
        arrays = arrays_for(adapter_class, setup["device"], setup["world"]["local_rank"])
        shapes = tuple(case.shape for case in cases if case.shape)
        share = (lambda value: [value]) if is_mesh else self.share
        context = Context(**setup["world"], device=arrays.device, shapes=shapes, share=share, cases=cases)
        adapter = adapter_class(context, arrays, setup["torch"]) if "torch" in setup else adapter_class(context)
        driven = Driven(adapter, cases)
        reasons = prepare(driven, arrays, context)
        # Or a collection would now and then go through all that has been imported, inside a timed call.
        gc.freeze()
        self.send(ready={"library": str(getattr(adapter, "version", "")), "lacks": reasons})

        arenas, pulse = [open_memory(path) for path in paths], open_memory(setup["pulse"]).cast("Q")
        while order := self.receive():
            if is_mesh:
                self.send(done=MeshBurst(driven, arrays, context, order, pulse).run_all(arenas))
            else:
                self.send(done=Burst(driven, arrays, context, order, pulse).run(arenas[0][: order["arena_bytes"]]))
        gc.unfreeze()
        getattr(adapter, "close", lambda: None)()
        if group := sys.modules.get(f"{__package__}.process_group"):
            group.leave()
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
