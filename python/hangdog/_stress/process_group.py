"""Starts torch.distributed among the ranks, with no launcher and no variables."""

from __future__ import annotations

import inspect
import os
import socket
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed

from .arrays import CannotStart
from .context import Context

# Its annotations differ from release to release.
dist: Any = torch.distributed
# It is for hangdog to say when a wait has become a hang.
NO_TIMEOUT = timedelta(days=7)


def meet(context: Context) -> Any:
    """A store on a socket of our own making, since torch's would listen on every interface."""
    if context.rank > 0:
        address, port = context.share(None)[0]
        return dist.TCPStore(address, port, context.ranks, timeout=NO_TIMEOUT)
    family = socket.AF_INET6 if ":" in context.address else socket.AF_INET
    listener = socket.create_server((context.address, 0), family=family, backlog=4096)
    port = listener.getsockname()[1]
    context.share([context.address, port])
    return dist.TCPStore(context.address, port, context.ranks, True, NO_TIMEOUT, master_listen_fd=listener.detach())


def forgo_wakeup_preemption() -> None:
    """gloo's event thread spins on a lock. If it has preempted the lock's holder, it does so for a whole time slice."""
    with suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def join(context: Context, backend: str | None) -> Any:
    device = torch.device(context.device)
    backend = backend or ("nccl" if device.type == "cuda" else "gloo")
    if not dist.is_available() or not dist.is_backend_available(backend):
        raise CannotStart(f"torch {torch.__version__} has no back end {backend}: name another build with --python")
    if dist.is_initialized():
        return dist.group.WORLD
    if context.local_ranks == context.ranks:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    if backend == "gloo" and 2 * context.local_ranks > len(os.sched_getaffinity(0)):
        forgo_wakeup_preemption()
    settings = {"store": meet(context), "rank": context.rank, "world_size": context.ranks, "timeout": NO_TIMEOUT}
    # Or torch would guess the GPU from the rank.
    if "nccl" in backend and "device_id" in inspect.signature(dist.init_process_group).parameters:
        settings["device_id"] = device
    dist.init_process_group(backend, **settings)
    return dist.group.WORLD


def leave() -> None:
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()
