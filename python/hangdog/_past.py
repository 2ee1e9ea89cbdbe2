"""Tells the keeper what may explain a later hang: a thread or task that died, and a fork among threads."""

from __future__ import annotations

import os
import time

from hangdog import _channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

    # Each frame's code and line, innermost first.
    Stack = list[tuple[CodeType, int]]

# A job whose tasks fail all the time must not pay for each.
_SECONDS_BETWEEN_DEATHS = 0.05
_BURST_SECONDS = 1.0
_LIBRARY = os.path.dirname(os.__file__)
_MOST_FRAMES = 3
_FRAMES_OF_THREADING = 3
_booked_until = 0.0


def report_death(who: str, error: BaseException, is_unread: bool) -> None:
    global _booked_until
    now = time.monotonic()
    if isinstance(error, Exception) and _booked_until < now + _BURST_SECONDS:
        _booked_until = max(_booked_until, now) + _SECONDS_BETWEEN_DEATHS
        _channel.send(
            "died", who=who[:200], exception=_channel.describe(error, error.__traceback__), is_unread=is_unread
        )


def _telling(stack: Stack) -> list[dict[str, object]]:
    """The few frames that fit in a message: the innermost of the user's, or else the thread's first."""
    own = [
        it
        for it in stack
        if not it[0].co_filename.startswith((_LIBRARY, "<")) and "-packages/" not in it[0].co_filename
    ]
    chosen = own[:_MOST_FRAMES] or stack[:-_FRAMES_OF_THREADING][-2:] or stack[:1]
    return [{"function": code.co_name, "file": code.co_filename, "line": line, "python": True} for code, line in chosen]


def report_fork(child: int, count: int, own: Stack, others: list[tuple[str, Stack]]) -> None:
    import json

    threads = [{"name": name[:100], "stack": _telling(stack)} for name, stack in others]
    fork = {"stack": _telling(own), "thread_count": count, "threads": threads}
    while threads and len(json.dumps(fork)) > _channel.ATOMIC_BYTES - 200:
        threads.pop()
    _channel.send("forked", child=child, fork=fork)
