"""Run with `python -c`: loads the worker's modules from the socket on standard input, so that nothing is installed."""

import importlib.abc
import importlib.util
import json
import linecache
import os
import socket
import sys
from typing import Any

channel = socket.socket(fileno=os.dup(0)).makefile("rwb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
sources = json.loads(channel.readline())


class Carried(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return importlib.util.spec_from_loader(name, self, is_package="." not in name) if name in sources else None

    def exec_module(self, module: Any) -> None:
        text, module.__file__ = sources[module.__name__], "<hangdog>/" + module.__name__.rpartition(".")[2] + ".py"
        linecache.cache[module.__file__] = (len(text), None, text.splitlines(True), module.__file__)
        exec(compile(text, module.__file__, "exec"), module.__dict__)


if sys.version_info < (3, 9):  # noqa: UP036
    channel.write(json.dumps({"usage": sys.executable + " is older than Python 3.9"}).encode() + b"\n")
    channel.flush()
else:
    sys.meta_path.append(Carried())
    importlib.import_module("_hangdog_stress.worker").main(channel)
