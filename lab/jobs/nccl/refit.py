"""Trains with a preconditioner that one rank fits anew now and then, and sends to the others."""

import gpus
import torch
import torch.distributed as dist

OWNER = 1


def fit_preconditioner():
    gpus.work(18)
    factor = torch.rand(1 << 18, device="cuda")
    return factor / max(factor.max().item(), 1e-6)


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    rank = dist.get_rank()
    preconditioner = torch.ones(1 << 18, device="cuda")
    for step in range(10):
        if step == 6:
            if rank == OWNER:
                preconditioner = fit_preconditioner()
            dist.broadcast(preconditioner, OWNER)
        gradient = torch.randn_like(preconditioner)
        dist.all_reduce(gradient)
        norm = (gradient * preconditioner).norm().item()
        if rank == 0:
            print(f"step {step} norm {norm:.4f}", flush=True)
    dist.destroy_process_group()


main()
