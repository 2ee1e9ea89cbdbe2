"""Tells the keeper of `hangdog watch` how many collectives this rank has begun, and where its main thread is.

`crates/trial/src/pacer/pulses.rs` is the other end.
"""

from __future__ import annotations

import json
import os
import socket
import sys
import threading
from typing import Any

from hangdog import _channel, _journal

_MOST_FRAMES = 4
_LIBRARY = os.path.dirname(os.__file__)


def listen() -> socket.socket:
    pulse = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    pulse.setblocking(False)
    pulse.bind(os.path.join(_channel.FOLDER, f"{os.getpid()}.pulse"))
    return pulse


def _frames() -> list[tuple[str, str, int]]:
    """The main thread's innermost few that may be the user's."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    found: list[tuple[str, str, int]] = []
    while frame is not None and len(found) < _MOST_FRAMES:
        file = frame.f_code.co_filename
        if not file.startswith(_LIBRARY) and "-packages/" not in file:
            found.append((frame.f_code.co_name, file, frame.f_lineno or 0))
        frame = frame.f_back
    return found


def answer(pulse: socket.socket, c10d: Any) -> None:
    (question, wants_frames), keeper = pulse.recvfrom(2)
    total, counts = _journal.count(), {}
    for group, name in list(c10d._world.pg_names.items()):
        count = group._get_sequence_number_for_group()
        total += count
        if c10d._world.pg_map[group][0] == "gloo":
            counts[str(name)] = count
    frames = _frames() if wants_frames else []
    told = {"question": question, "rank": c10d.get_rank(), "total": total, "counts": counts, "frames": frames}
    pulse.sendto(json.dumps(told).encode(), keeper)
