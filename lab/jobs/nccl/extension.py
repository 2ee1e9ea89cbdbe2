"""Rank 0 waits for its device in a call that keeps the GIL. With --lose-reply, rank 2 awaits a reply for ever."""

import ctypes
import socket
import sys

import gpus
import torch
import torch.distributed as dist

# Unlike CDLL, PyDLL keeps the GIL during a call, as many extensions do.
runtime = ctypes.PyDLL(f"libcudart.so.{torch.version.cuda.split('.')[0]}")


def fetch_reward(replies):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        if replies:
            theirs.send(b"1")
        return int(ours.recv(1))


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    rank = dist.get_rank()
    for step in range(8):
        reward = fetch_reward((step, rank) != (3, 2) or "--lose-reply" not in sys.argv)
        gpus.work(12 if (step, rank) == (5, 0) else 0.01)
        rewards = torch.full((1 << 16,), float(reward), device="cuda")
        dist.all_reduce(rewards)
        if rank == 0:
            runtime.cudaDeviceSynchronize()
            print(f"step {step}", flush=True)
        else:
            torch.cuda.synchronize()
    dist.destroy_process_group()


main()
