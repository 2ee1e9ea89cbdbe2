"""Rank 0 compresses a checkpoint on the host, while the others wait at a barrier."""

import os
import time
import zlib

import gpus
import torch
import torch.distributed as dist


def save_checkpoint(seconds):
    """Takes as long on any machine."""
    shard, size, began = os.urandom(1 << 20), 0, time.monotonic()
    while time.monotonic() - began < seconds:
        size += len(zlib.compress(shard))
    return size


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    rank = dist.get_rank()
    for step in range(8):
        gradient = torch.randn(1 << 18, device="cuda")
        dist.all_reduce(gradient)
        if step == 4:
            if rank == 0:
                print(f"saved {save_checkpoint(12)} bytes", flush=True)
            dist.barrier()
        torch.cuda.synchronize()
    dist.destroy_process_group()


main()
