"""Shows chaos which line of the user's own code a thread is about to run, so that it can be stalled there.

The sign is a look for a file that does not exist, which the tracer sees and nothing else does. The stall is the
tracer's, as everywhere. This is imported before the job's first line, so it imports next to nothing.
"""

from __future__ import annotations

import sys
from _thread import _count as _other_threads
from posix import access

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

#: Each of a line's first passes is shown, and then ever fewer up to the last.
_FIRST_PASSES = 16
_LAST_PASS = 1024
_INSTALLED = ("/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3", __file__.rsplit("/", 2)[0] + "/")
_DEFINITIONS = (b"import ", b"from ", b"def ", b"async def ", b"class ", b"@", b'"""')
_IS_FUNCTION = 0x1
#: Before Python 3.12 each call costs time, whoever's it is. This many cost a few seconds.
_calls_left = 5_000_000

_passes: dict[tuple[str, int], int] = {}
_sources: dict[str, list[bytes]] = {}


def _source(file: str) -> list[bytes]:
    """Nothing for a file that is not the user's."""
    if file not in _sources:
        _sources[file] = []
        if not any(part in file for part in _INSTALLED) and access(file, 4):
            with open(file, "rb") as source:
                _sources[file] = source.read().splitlines()
    return _sources[file]


def _is_worth_showing(frame: FrameType) -> bool:
    """What a module runs as it is imported is mostly definitions."""
    is_run = frame.f_code.co_flags & _IS_FUNCTION or frame.f_globals.get("__name__") == "__main__"
    try:
        return bool(is_run and _source(frame.f_code.co_filename))
    except Exception:
        return False


def _show(file: str, line: int) -> bool:
    """Says whether a later pass of this line may be shown."""
    count = _passes[file, line] = _passes.get((file, line), 0) + 1
    if count <= _FIRST_PASSES or count & (count - 1) == 0:
        text = b"".join(_sources[file][line - 1 : line])
        # A thread that shows a line lets the others run, which the interpreter itself does only around calls.
        could_yield = b"(" in text or b"with " in text or not _other_threads()
        if could_yield and not text.lstrip().startswith(_DEFINITIONS):
            access(f"/hangdog-line/{file.rpartition('/')[2]}:{line}", 0)
    return count < _LAST_PASS


def _on_call(frame: FrameType, _event: str, _argument: Any) -> Any:
    global _calls_left
    _calls_left -= 1
    if _calls_left < 0:
        sys.settrace(None)
    if _sources.get(frame.f_code.co_filename) == []:
        return None
    # Before 3.11, tracing writes a closure's variables back, which can undo what another thread has just stored.
    is_safe = sys.version_info >= (3, 11) or not (frame.f_code.co_cellvars or frame.f_code.co_freevars)
    return _on_event if is_safe and _is_worth_showing(frame) else None


def _on_event(frame: FrameType, event: str, _argument: Any) -> Any:
    if event == "line" and frame.f_lineno and not _show(frame.f_code.co_filename, frame.f_lineno):
        frame.f_trace_lines = False
    return _on_event


def follow_threads(threading: Any) -> None:
    if sys.gettrace() is _on_call:
        threading.settrace(_on_call)


def install() -> None:
    monitoring: Any = getattr(sys, "monitoring", None)
    if monitoring is None:
        sys.settrace(_on_call)
        return

    def on_line(code: CodeType, line: int) -> Any:
        return None if _is_worth_showing(sys._getframe(1)) and _show(code.co_filename, line) else monitoring.DISABLE

    # The numbers below this one are set aside for debuggers, coverage and profilers.
    tool = 4
    monitoring.use_tool_id(tool, "hangdog")
    monitoring.register_callback(tool, monitoring.events.LINE, on_line)
    monitoring.set_events(tool, monitoring.events.LINE)
