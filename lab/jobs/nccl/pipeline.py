"""A pipeline that passes activations by batch_isend_irecv. With --lose-labels, the last stage's labels run out."""

import queue
import sys

import gpus
import torch
import torch.distributed as dist

STEPS = 8


def exchange(operation, tensor, peer):
    for request in dist.batch_isend_irecv([dist.P2POp(operation, tensor, peer)]):
        request.wait()


def next_labels(labels):
    return labels.get()


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    stage, last = dist.get_rank(), dist.get_world_size() - 1
    activations, loss = torch.empty(1 << 24, device="cuda"), torch.zeros(1, device="cuda")
    labels = queue.Queue()
    for label in range(3 if "--lose-labels" in sys.argv else STEPS):
        labels.put(label)
    dist.all_reduce(loss)  # A group's first call must be made by all its members.
    for step in range(STEPS):
        if stage == last:
            loss.fill_(next_labels(labels))
        if stage > 0:
            exchange(dist.irecv, activations, stage - 1)
        gpus.work(12 if (step, stage) == (5, 1) else 0.01)
        if stage < last:
            exchange(dist.isend, activations, stage + 1)
        dist.broadcast(loss, last)
        value = loss.item()
        if stage == 0:
            print(f"step {step} loss {value:.4f}", flush=True)
    dist.destroy_process_group()


main()
