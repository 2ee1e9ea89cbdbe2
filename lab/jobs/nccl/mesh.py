"""Tensor and data parallelism on a 2x2 mesh. With --lose-config, one rank's configuration never arrives."""

import sys
import threading

import gpus
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh


def reload_config(rank):
    loaded = threading.Event()
    if rank != 3 or "--lose-config" not in sys.argv:
        loaded.set()
    loaded.wait()


def train_step(mesh, seconds):
    gpus.work(seconds)
    activations = torch.randn(1 << 18, device="cuda")
    dist.all_reduce(activations, group=mesh.get_group("tp"))
    gradient = activations * 0.5
    dist.all_reduce(gradient, group=mesh.get_group("dp"))
    return gradient.norm().item()


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    rank = dist.get_rank()
    mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("dp", "tp"))
    for step in range(8):
        if step == 3:
            reload_config(rank)
        norm = train_step(mesh, 12 if (step, rank) == (5, 2) else 0.01)
        if rank == 0:
            print(f"step {step} norm {norm:.4f}", flush=True)
    dist.destroy_process_group()


main()
