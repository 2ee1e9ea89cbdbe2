"""Data-parallel training in which each rank skips a bad batch by itself. It needs a GPU for each rank."""

import datetime
import os

import torch
import torch.distributed as dist


def train_step(gradient: torch.Tensor) -> None:
    dist.all_reduce(gradient)
    torch.cuda.synchronize()


def train(losses: list[float]) -> None:
    gradient = torch.ones(1000, device="cuda")
    for loss in losses:
        if loss < 100:
            train_step(gradient)
    dist.barrier()


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl", timeout=datetime.timedelta(seconds=int(os.environ.get("TIMEOUT", "600"))))
train([0.9, 0.7, 0.6, 512.0 if dist.get_rank() == 1 else 0.5])
dist.destroy_process_group()
