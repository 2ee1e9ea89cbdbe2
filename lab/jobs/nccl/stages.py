"""A pipeline of four stages, whose two middle ones share a table and reconcile it now and then."""

import gpus
import torch
import torch.distributed as dist

SHARERS = {1: 2, 2: 1}


def forward(stage, last, activations):
    if stage > 0:
        dist.recv(activations, stage - 1)
    activations.tanh_()
    if stage < last:
        dist.send(activations, stage + 1)


def backward(stage, last, gradient):
    if stage < last:
        dist.recv(gradient, stage + 1)
    gradient.mul_(0.5)
    if stage > 0:
        dist.send(gradient, stage - 1)


def reconcile(table, peer):
    theirs = torch.empty_like(table)
    dist.recv(theirs, peer)
    dist.send(table, peer)
    drift = (table - theirs).abs().max().item()
    table.add_(theirs).div_(2)
    return drift


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    stage, last = dist.get_rank(), dist.get_world_size() - 1
    activations, gradient, table = (torch.zeros(1 << 20, device="cuda") for _ in range(3))
    dist.barrier()
    for step in range(1, 11):
        forward(stage, last, activations)
        backward(stage, last, gradient)
        torch.cuda.synchronize()
        if stage == 0:
            print(f"step {step}", flush=True)
        if step % 5 == 0 and stage in SHARERS:
            reconcile(table, SHARERS[stage])
    dist.destroy_process_group()


main()
