"""The ranks average their gradients in each step, and take rank 0's weights now and then."""

import gpus
import torch
import torch.distributed as dist

TOKENS_BETWEEN_RESETS = 4096


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    rank = dist.get_rank()
    weights, tokens = torch.zeros(1 << 20, device="cuda"), 0
    for step in range(16):
        tokens += 2048 if (step, rank) == (6, 1) else 1024
        if tokens >= TOKENS_BETWEEN_RESETS:
            dist.broadcast(weights, 0)
            tokens = 0
        gradient = torch.randn_like(weights)
        dist.all_reduce(gradient)
        weights -= 0.01 * gradient
        norm = weights.norm().item()
        if rank == 0:
            print(f"step {step} norm {norm:.4f}", flush=True)
    dist.destroy_process_group()


main()
