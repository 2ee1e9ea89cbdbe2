"""Serves torch.distributed's flight recorder to the keeper, from one idle thread.

torch's own debug server would do without the GIL, but it starts nine threads and aborts a parent whose forked child
exits. A rank that holds the GIL is in no collective, so nothing is lost by needing it.
"""

from __future__ import annotations

import _thread
import contextlib
import functools
import json
import os
import signal
import socket
from typing import Any

from hangdog import _channel

_serving_pid = 0


def watch(c10d: Any) -> None:
    """Starts serving once `torch.distributed.distributed_c10d` has a default process group."""
    original = c10d._update_default_pg

    @functools.wraps(original)
    def update_default_pg(group: Any) -> None:
        original(group)
        if group is not None:
            with contextlib.suppress(Exception):
                _channel.send("rank", rank=group.rank(), world_size=group.size())
                _start(c10d)

    c10d._update_default_pg = update_default_pg


def _start(c10d: Any) -> None:
    global _serving_pid
    if _serving_pid != os.getpid():
        _serving_pid = os.getpid()
        listener = socket.socket(socket.AF_UNIX)
        listener.settimeout(None)
        listener.bind(os.path.join(_channel.FOLDER, f"{_serving_pid}.flight"))
        listener.listen()
        # Not a `threading.Thread`, which the job could list and wait for.
        _thread.start_new_thread(_serve, (listener, c10d))


def _serve(listener: socket.socket, c10d: Any) -> None:
    with contextlib.suppress(Exception):
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while True:
            with listener.accept()[0] as keeper, contextlib.suppress(Exception):
                keeper.sendall(json.dumps(_dump(c10d)).encode(), socket.MSG_NOSIGNAL)


def _dump(c10d: Any) -> dict[str, object]:
    native, world = c10d.torch._C._distributed_c10d, c10d._world
    # The first holds gloo's collectives, the second NCCL's.
    dumps = [getattr(native, name, None) for name in ("_dump_fr_trace_json", "_dump_nccl_trace_json")]
    entries = [entry for dump in dumps if dump for entry in json.loads(dump()).get("entries", [])]
    # The recorder's own list of members is wrong as soon as there are subgroups.
    groups = {world.pg_names[group]: sorted(ranks) for group, ranks in list(world.pg_group_ranks.items())}
    return {"groups": groups, "entries": entries}
