"""What NCCL is told before it starts, and what it says of the transports that it chose."""

from __future__ import annotations

import os
import re
import socket
import sys
import tempfile
from contextlib import suppress

import torch

from .context import Context

CONNECTION = re.compile(r" via (P2P|SHM|NET/\w+|COLLNET)")
WARNING = re.compile(r"^.* NCCL WARN .*$", re.MULTILINE)


class Nccl:
    """Make it before the process group, since NCCL reads its variables once."""

    def __init__(self, context: Context) -> None:
        self.context, self.log = context, None
        own = context.device
        identity = getattr(torch.cuda.get_device_properties(own), "uuid", None)
        # An index says nothing alone: under a scheduler, every rank's only GPU is number 0.
        fallback = f"{socket.gethostname()} {os.environ.get('CUDA_VISIBLE_DEVICES')} {own.index}"
        self.gpus = context.share(str(identity or fallback))
        earlier = self.gpus[: context.rank].count(self.gpus[context.rank])
        if earlier and os.environ.get("NCCL_MULTI_RANK_GPU_ENABLE") != "1":
            # NCCL refuses two ranks on one GPU unless it takes them for different hosts. The first on each GPU stay
            # one host, and so do the second, so that NVLink is still used among them.
            os.environ["NCCL_HOSTID"] = f"hangdog-{earlier}-{os.environ.get('NCCL_HOSTID', socket.gethostname())}"
        level = os.environ.get("NCCL_DEBUG", "").upper()
        self.shows_warnings = level == "WARN"
        if level in ("", "VERSION", "WARN") and "NCCL_DEBUG_FILE" not in os.environ:
            self.file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
            self.log = f"/proc/{os.getpid()}/fd/{self.file.fileno()}"
            os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT", NCCL_DEBUG_FILE=self.log)

    def take_log(self) -> str:
        """What NCCL has logged so far. A user who asked for warnings gets those, and all that follows."""
        if self.log is None:
            return ""
        with open(self.log, errors="replace") as file:
            text = file.read()
        if self.shows_warnings:
            sys.stderr.writelines(f"{line}\n" for line in WARNING.findall(text))
            # NCCL cannot be told to log elsewhere once it has started, so its descriptor is replaced.
            own = os.fstat(self.file.fileno())
            for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {self.file.fileno()}:
                with suppress(OSError):
                    if os.path.samestat(os.fstat(descriptor), own):
                        os.dup2(sys.stderr.fileno(), descriptor)
        return text

    def describe(self) -> str:
        """Every rank calls it, once NCCL has connected them."""
        seen = self.context.share(sorted(set(CONNECTION.findall(self.take_log()))))
        transports = sorted({name for names in seen for name in names})
        gpus, ranks = len(set(self.gpus)), self.context.ranks
        where = f"{gpus} GPU{'s' * (gpus > 1)}" + (f" shared by {ranks} ranks" if gpus < ranks else "")
        if ranks == 1:
            return where
        if not transports:
            return f"{where}, transport unknown" + (" (see NCCL's own log)" if self.log is None else "")
        return f"{where}, via {' and '.join(transports)}" + ("" if "P2P" in transports else "; NVLink is not tested")
