"""Tells the keeper what a process is doing. Nothing here may raise into the job."""

from __future__ import annotations

import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

# Passed by path, because Python's launchers close inherited descriptors.
FOLDER = os.environ.get("HANGDOG_CHANNEL", "")
_HOST = os.uname().nodename
if FOLDER and os.environ.get("HANGDOG_HOST", _HOST) != _HOST:
    # Pids collide between hosts, so each has a keeper and a folder of its own.
    FOLDER = os.path.join(FOLDER, "on-" + _HOST.replace(".", "_"))
# A longer write to a pipe may be interleaved with another process's.
ATOMIC_BYTES = 4096
_DEEPEST = 16


def send(event: str, **fields: object) -> None:
    import json

    message = {"event": event, "pid": os.getpid(), "at": time.monotonic(), **fields}
    line = b"\x1e" + json.dumps(message, separators=(",", ":")).encode() + b"\n"
    if not FOLDER or len(line) > ATOMIC_BYTES:
        return
    try:
        # Opened each time: a descriptor that stayed open would show in the job's own leak checks.
        pipe = os.open(os.path.join(FOLDER, "beat"), os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(pipe, line)
        finally:
            os.close(pipe)
    except OSError:
        pass


def describe(error: BaseException, trace: TracebackType | None) -> dict[str, object]:
    """An exception, cut down to fit one message."""
    import json

    stack: list[dict[str, object]] = []
    while trace is not None:
        code = trace.tb_frame.f_code
        stack.insert(0, {"function": code.co_name, "file": code.co_filename, "line": trace.tb_lineno, "python": True})
        trace = trace.tb_next
    try:
        message = str(error)[:400].encode(errors="replace").decode()
    except Exception:
        message = ""
    del stack[_DEEPEST:]
    while stack and len(json.dumps([message, stack])) > ATOMIC_BYTES - 1200:
        stack.pop()
    return {"kind": type(error).__name__, "message": message, "stack": stack}
