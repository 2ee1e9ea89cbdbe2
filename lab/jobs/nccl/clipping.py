"""Clips gradients by their global norm inside backward(). With --keep-lock, one rank's hook finds its lock taken."""

import sys
import threading

import gpus
import torch
import torch.distributed as dist

statistics_lock = threading.Lock()
norms = []


def note_norm(norm):
    with statistics_lock:
        norms.append(norm)


class ClipGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, seconds):
        context.seconds = seconds
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        gpus.work(context.seconds)
        square = gradient.square().sum()
        note_norm(square)
        dist.all_reduce(square)
        return gradient / max(1.0, square.item()), None


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    rank = dist.get_rank()
    weights = torch.zeros(1 << 16, device="cuda", requires_grad=True)
    dist.barrier()
    for step in range(8):
        if (step, rank) == (3, 1) and "--keep-lock" in sys.argv:
            statistics_lock.acquire()
        ClipGradient.apply(weights, 12 if (step, rank) == (5, 0) else 0.01).sum().backward()
        if rank == 0:
            print(f"step {step}", flush=True)
    dist.destroy_process_group()


main()
