"""Trains for a few epochs, and gathers the ranks' statistics after each."""

import gpus
import torch
import torch.distributed as dist


def train_step(weights):
    gradient = torch.randn_like(weights)
    dist.all_reduce(gradient)
    weights -= 0.01 * gradient
    return gradient.norm().item()


def gather_statistics(weights):
    mine = torch.stack([weights.mean(), weights.max()])
    everyone = torch.empty(dist.get_world_size() * 2, device="cuda")
    dist.all_gather_into_tensor(everyone, mine)
    return everyone.tolist()


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    rank = dist.get_rank()
    weights = torch.zeros(1 << 20, device="cuda")
    for epoch in range(4):
        samples = 157 if (epoch, rank) == (2, 2) else 160
        for _ in range(samples // 32):
            train_step(weights)
        statistics = gather_statistics(weights)
        if rank == 0:
            print(f"epoch {epoch} mean {statistics[0]:.4f}", flush=True)
    dist.destroy_process_group()


main()
