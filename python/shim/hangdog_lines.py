"""Shows chaos which line of the user's own code a thread is about to run, so that it can be stalled there.

On request it shows lines of the libraries that this code calls too. `HANGDOG_SHOW_LINES` is `own` or `libraries`,
and then the lines that the recipe names, which are shown wherever they lie, and with the thread's stack.

The sign is a look for a file that does not exist, which the tracer sees and nothing else does. The stall is the
tracer's, as everywhere. This is imported before the job's first line, so it imports next to nothing.
"""

from __future__ import annotations

import sys
from _thread import _count as _other_threads
from posix import access, environ

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

#: Each of a line's first passes is shown, and then ever fewer up to the last.
_FIRST_PASSES = 16
_LAST_PASS = 1024
_OURS = __file__.rsplit("/", 2)[0] + "/"
_INSTALLED = ("/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3")
#: A library's line is shown if the user's code is at most this many calls above it.
_DEEPEST_CALL = 3
_DEEPEST_STACK = 12
_REACH, *_NAMED = environ.get(b"HANGDOG_SHOW_LINES", b"").decode().split(",")
_NAMED_FILES = {place.rpartition(":")[0] for place in _NAMED}
_DEFINITIONS = (b"import ", b"from ", b"def ", b"async def ", b"class ", b"@", b'"""')
_IS_FUNCTION = 0x1
#: Before Python 3.12 each call costs time, whoever's it is. This many cost a few seconds.
_calls_left = 5_000_000

_passes: dict[tuple[str, int], int] = {}
_sources: dict[str, list[bytes]] = {}


def _is_own(file: str) -> bool:
    return not any(part in file for part in _INSTALLED) and bool(_source(file))


def _source(file: str) -> list[bytes]:
    """Nothing for a file of which no line is to be shown."""
    if file not in _sources:
        _sources[file] = []
        is_wanted = _REACH == "libraries" or file.rpartition("/")[2] in _NAMED_FILES
        if (is_wanted or not any(part in file for part in _INSTALLED)) and _OURS not in file and access(file, 4):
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


def _is_called_by_own_code(frame: FrameType) -> bool:
    caller = frame.f_back
    for _ in range(_DEEPEST_CALL):
        if caller is None or _OURS in caller.f_code.co_filename:
            return False
        if _is_worth_showing(caller) and _is_own(caller.f_code.co_filename):
            return True
        caller = caller.f_back
    return False


def _stack(frame: FrameType | None) -> str:
    frames: list[str] = []
    while frame is not None and len(frames) < _DEEPEST_STACK:
        file = frame.f_code.co_filename
        owner = "library" if any(part in file for part in (*_INSTALLED, _OURS, "<")) else "user"
        frames.append(f"\n{owner}\t{frame.f_code.co_name}\t{file.rpartition('/')[2]}\t{frame.f_lineno}")
        frame = frame.f_back
    return "".join(frames)


def _show(frame: FrameType, line: int) -> bool:
    """Says whether a later pass of this line may be shown."""
    file = frame.f_code.co_filename
    place = f"{file.rpartition('/')[2]}:{line}"
    is_own, is_named = _is_own(file), place in _NAMED
    count = _passes[file, line] = _passes.get((file, line), 0) + 1
    if count <= _FIRST_PASSES or count & (count - 1) == 0 or is_named:
        text = b"".join(_sources[file][line - 1 : line])
        # A thread that shows a line lets other threads and signal handlers run, which the interpreter itself does
        # only around calls. Libraries rely on that.
        could_yield = b"(" in text or b"with " in text or (is_own and not _other_threads())
        is_in_reach = is_own or ((is_named or _REACH == "libraries") and _is_called_by_own_code(frame))
        if could_yield and is_in_reach and not text.lstrip().startswith(_DEFINITIONS):
            access(f"/hangdog-line/{place}{_stack(frame) if is_named else ''}", 0)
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
    if event == "line" and frame.f_lineno and not _show(frame, frame.f_lineno):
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

    def on_line(_code: CodeType, line: int) -> Any:
        frame = sys._getframe(1)
        return None if _is_worth_showing(frame) and _show(frame, line) else monitoring.DISABLE

    # The numbers below this one are set aside for debuggers, coverage and profilers.
    tool = 4
    monitoring.use_tool_id(tool, "hangdog")
    monitoring.register_callback(tool, monitoring.events.LINE, on_line)
    monitoring.set_events(tool, monitoring.events.LINE)
