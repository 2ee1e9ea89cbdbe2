"""Serves torch.distributed's flight recorders to the keeper, from one idle thread.

torch's own debug server would do without the GIL, but it starts nine threads and aborts a parent whose forked child
exits. A rank that keeps the GIL gives no answer here, and the keeper then takes its calls for unknown.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import functools
import json
import os
import pickle
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from hangdog import _channel, _journal, _last, _pulse

_ENTRIES = 2000
_serving_pid = 0
#: The process that has a default group, and has yet to show the keeper how it ends.
_member_pid = 0


def watch(c10d: Any) -> None:
    """Starts serving once `torch.distributed.distributed_c10d` has a default process group."""
    update, make = c10d._update_default_pg, c10d._new_process_group_helper

    @functools.wraps(update)
    def update_default_pg(group: Any) -> None:
        global _member_pid
        if group is None:
            _take_leave(c10d, sys.exc_info()[1])
            _journal.forget()
        update(group)
        if group is not None:
            _member_pid = os.getpid()
            with contextlib.suppress(Exception):
                _channel.send("rank", rank=group.rank(), world_size=group.size())
                _start(c10d)
                _last.wait_on_crash()

    @functools.wraps(make)
    def new_process_group(*args: Any, **kwargs: Any) -> Any:
        turn = 0
        with contextlib.suppress(Exception):
            _turn_on(c10d.torch)
            timeout = next(value for value in (*args, *kwargs.values()) if isinstance(value, timedelta))
            _channel.send("timeout", seconds=timeout.total_seconds())
            # Only its members make a group whose name is a hash of their ranks, so the others count no such call.
            ranks, name = args[2], args[5] if len(args) > 5 else kwargs["group_name"]
            if ranks and name.isdigit():
                turn = _journal.begin_group(c10d.torch, name, ranks)
        made = make(*args, **kwargs)
        _journal.end_group(turn)
        return made

    c10d._update_default_pg, c10d._new_process_group_helper = update_default_pg, new_process_group
    atexit.register(lambda: _take_leave(c10d, getattr(sys, "last_value", None)))


def _take_leave(c10d: Any, error: BaseException | None) -> None:
    """Should its peers fail once it has gone, only this will show which calls it made, and why no more."""
    global _member_pid
    if _member_pid == os.getpid():
        _member_pid = 0
        with contextlib.suppress(Exception):
            # A device's recorder is not safe to read once its communicators are being shut down.
            is_on_host = _backends(c10d) == {"gloo"}
            failure = error if isinstance(error, Exception) else None
            _last.show(failure, lambda: _history(c10d) if is_on_host else b"")


def _backends(c10d: Any) -> set[str]:
    groups = list(c10d._world.pg_names)
    return {group._get_backend(device).name() for group in groups for device in group._device_types}


def _turn_on(torch: Any) -> None:
    """The recorder is off by default up to torch 2.10. A size that the user has set stands."""
    old, new = "TORCH_NCCL_TRACE_BUFFER_SIZE", "TORCH_FR_BUFFER_SIZE"
    major, minor = map(int, torch.__version__.split(".")[:2])
    if (major, minor) < (2, 11) and old not in os.environ and new not in os.environ:
        # From 2.8 on, the old name draws a warning.
        os.environ[old if (major, minor) < (2, 8) else new] = str(_ENTRIES)


def _start(c10d: Any) -> None:
    global _serving_pid
    if _serving_pid != os.getpid():
        if not _serving_pid:
            with contextlib.suppress(Exception):
                _journal.watch_exchanges(c10d.torch)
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
        pulse = _pulse.listen() if "HANGDOG_WATCH" in os.environ else None
        waiter = select.poll()
        for each in filter(None, (listener, pulse)):
            waiter.register(each, select.POLLIN)
        while True:
            if pulse and waiter.poll()[0][0] == pulse.fileno():
                with contextlib.suppress(Exception):
                    _pulse.answer(pulse, c10d)
                continue
            with listener.accept()[0] as keeper, contextlib.suppress(Exception):
                answer = _history if keeper.recv(1) == b"h" else _latest
                keeper.sendall(answer(c10d), socket.MSG_NOSIGNAL)


def _groups(c10d: Any) -> dict[str, list[int]]:
    """The recorder's own list of members is wrong as soon as there are subgroups."""
    names, members = dict(c10d._world.pg_names), dict(c10d._world.pg_group_ranks)
    return {
        str(name): sorted(members[group], key=members[group].get) for group, name in names.items() if group in members
    }


def _history(c10d: Any) -> bytes:
    """Pickles, one after another: the groups with the journal, and then each recorder with its stacks."""
    if c10d.torch.cuda.is_initialized():
        _stay_out_of_captures()
    with _without_lazy_imports(c10d.torch):
        own = pickle.dumps({"groups": _groups(c10d), "entries": _journal.history(c10d.torch)}, 4)
        return b"".join([own, *(as_pickle(includeStackTraces=True) for _, as_pickle in _recorders(c10d))])


def _latest(c10d: Any) -> bytes:
    """The calls without their stacks, which is much quicker, as JSON."""
    if c10d.torch.cuda.is_initialized():
        _stay_out_of_captures()
    # A dump is passed on as it is: to read it here would hold the GIL for many milliseconds.
    recorders = []
    for as_json, as_pickle in _recorders(c10d):
        dump = as_json()
        batched = _batched(as_pickle, c10d.torch) if b'"is_p2p":true' in dump else []
        recorders.append(b'{"dump":%b,"batched":%b}' % (dump, json.dumps(batched).encode()))
    exchanges = _journal.latest()
    pending = [entry["record_id"] for entry in exchanges if not entry["retired"]]
    recorders.append(json.dumps({"dump": {"entries": exchanges}, "batched": pending}).encode())
    header = (time.time_ns(), json.dumps(_groups(c10d)).encode(), b",".join(recorders))
    return b'{"now_ns":%d,"groups":%b,"recorders":[%b]}' % header


def _recorders(c10d: Any) -> list[tuple[Callable[..., bytes], Callable[..., bytes]]]:
    """For each recorder, the functions that dump it as JSON and as a pickle."""
    native = c10d.torch._C._distributed_c10d
    # The first is that of the older NCCL back end, and the second gloo's.
    names = [name for name in ("_dump_nccl_trace", "_dump_fr_trace") if hasattr(native, f"{name}_json")]
    found = [(getattr(native, f"{name}_json"), getattr(native, name)) for name in names]
    if "_dump_fr_trace" in names and "backend" in native._dump_fr_trace_json.__doc__:
        # From torch 2.15 on, each back end has a recorder of its own.
        for backend in sorted(_backends(c10d) - {"gloo", "nccl"}):
            as_json = functools.partial(native._dump_fr_trace_json, backend=backend)
            found.append((as_json, functools.partial(native._dump_fr_trace, backend=backend)))
    return found


@contextlib.contextmanager
def _without_lazy_imports(torch: Any) -> Iterator[None]:
    """Naming a stack's frames asks for `torch._inductor`, which would import the whole compiler into the job."""
    lazy, asker = torch.__getattr__, _thread.get_ident()

    def for_other_threads(name: str) -> Any:
        if _thread.get_ident() == asker:
            raise AttributeError(name)
        return lazy(name)

    torch.__getattr__ = for_other_threads
    try:
        yield
    finally:
        torch.__getattr__ = lazy


def _batched(as_pickle: Callable[..., bytes], torch: Any) -> list[int]:
    """The unfinished entries that `batch_isend_irecv` made. Only the pickle says from where each was made."""
    try:
        with _without_lazy_imports(torch):
            entries = pickle.loads(as_pickle(includeStackTraces=True, onlyActive=True)).get("entries", [])
    except Exception:
        return []
    return [
        entry["record_id"]
        for entry in entries
        if any(frame["name"] == "batch_isend_irecv" for frame in entry.get("frames", ()))
    ]


def _stay_out_of_captures() -> None:
    """A dump may query CUDA events. In the default mode, that spoils a graph that another thread is capturing."""
    import ctypes

    thread_local = ctypes.c_int(1)
    for runtime in ("cuda", "hip"):
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None)[f"{runtime}ThreadExchangeStreamCaptureMode"](ctypes.byref(thread_local))
            return
