"""Beats are written to a page of shared memory that the keeper reads now and then, so they cost no system call."""

from __future__ import annotations

import itertools
import mmap
import os
import struct
from time import monotonic

from hangdog import _channel

# The time of the beat, its iteration, its label, and how many beats there have been.
_LAYOUT = struct.Struct("=dQ240sQ")
_MOST_LABELS = 4096

_page: mmap.mmap | None = None
_is_watched = bool(_channel.FOLDER)
_beats = itertools.count(1)
_counts: dict[str, int] = {}
_open_steps: list[tuple[str, int]] = []


def _open_page() -> mmap.mmap | None:
    global _page, _is_watched
    try:
        with open(os.path.join(_channel.FOLDER, f"{os.getpid()}.beat"), "w+b", buffering=0) as file:
            file.write(bytes(_LAYOUT.size))
            _page = mmap.mmap(file.fileno(), _LAYOUT.size)
    except OSError:
        _is_watched = False
        return None
    _channel.send("beats")
    return _page


def _forget_page() -> None:
    global _page
    _page = None


os.register_at_fork(after_in_child=_forget_page)


def _count(label: str) -> int:
    if len(_counts) > _MOST_LABELS:
        _counts.clear()
    count = _counts[label] = _counts.get(label, 0) + 1
    return count


def beat(label: str = "", iteration: int | None = None) -> None:
    """Say that the job is getting somewhere.

    `iteration` defaults to the number of times that this process has given this label, counting from 1.
    """
    if not _is_watched:
        return
    page = _page if _page is not None else _open_page()
    if page is not None:
        text = str(label)
        number = _count(text) if iteration is None else int(iteration) & 0xFFFFFFFFFFFFFFFF
        _LAYOUT.pack_into(page, 0, monotonic(), number, text.encode("utf-8", "replace"), next(_beats))


class step:
    """Beats on entering and on leaving a block, so that a hang inside it is reported under its label."""

    __slots__ = ("_iteration", "_label")

    def __init__(self, label: str, iteration: int | None = None) -> None:
        self._label = label
        self._iteration = iteration

    def __enter__(self) -> None:
        if _is_watched:
            place = (self._label, _count(str(self._label)) if self._iteration is None else self._iteration)
            _open_steps.append(place)
            beat(*place)

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        if _open_steps:
            iteration = _open_steps.pop()[1]
            # An exception leaves the label standing, since that is where it was raised.
            if kind is None:
                beat(*(_open_steps[-1] if _open_steps else ("", iteration)))
