"""Runs a fused kernel and averages its result, with one wait for the device in each step."""

import gpus
import torch
import torch.distributed as dist


def fused_attention(length):
    """The kernel loops once for each position but the last, counted in 48 bits."""
    torch.cuda._sleep(1000 * ((length - 1) % (1 << 48)))
    return torch.randn(1 << 18, device="cuda")


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    rank = dist.get_rank()
    for step in range(10):
        result = fused_attention(0 if (step, rank) == (5, 1) else 2048)
        dist.all_reduce(result)
        value = result.mean().item()
        if rank == 0:
            print(f"step {step} mean {value:.4f}", flush=True)
    dist.destroy_process_group()


main()
