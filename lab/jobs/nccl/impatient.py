"""Trains in a group with a timeout of 10 s. The argument says what keeps rank 1 for longer than that."""

import datetime
import hashlib
import os
import queue
import signal
import sys
import time

import gpus
import torch
import torch.distributed as dist

# Older releases of torch take a minute over ending a rank that has timed out.
LONG_SECONDS = 100
TIMEOUT_SECONDS = int(os.environ.get("TIMEOUT_SECONDS", "10"))


def wait_for_sample():
    queue.Queue().get()


def build_index():
    digest, began = b"", time.monotonic()
    while time.monotonic() - began < LONG_SECONDS:
        digest = hashlib.sha256(digest * 1000).digest()


def tune_kernels():
    gpus.work(LONG_SECONDS)
    torch.cuda.synchronize()


def wait_for_debugger():
    os.kill(os.getpid(), signal.SIGSTOP)


def main():
    delays = {"sample": wait_for_sample, "index": build_index, "tune": tune_kernels, "debugger": wait_for_debugger}
    gpus.take_one()
    dist.init_process_group("nccl")
    rank = dist.get_rank()
    # Only once both have started up, which on a busy machine takes longer than the timeout.
    dist.barrier()
    group = dist.new_group(timeout=datetime.timedelta(seconds=TIMEOUT_SECONDS))
    for step in range(8):
        if (step, rank) == (4, 1):
            delays[sys.argv[1]]()
        gradient = torch.randn(1 << 18, device="cuda")
        dist.all_reduce(gradient, group=group)
        norm = gradient.norm().item()
        if rank == 0:
            print(f"step {step} norm {norm:.4f}", flush=True)
    dist.destroy_process_group()


main()
