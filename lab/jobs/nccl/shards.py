"""Data-parallel training on records that a background thread reads from each rank's shard."""

import queue
import threading

import gpus
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

STEPS = 12


def read_shard(rank, batches):
    for index in range(STEPS):
        rows = 0 if (rank, index) == (1, 7) else 32
        if not rows:
            return
        batches.put(torch.randn(rows, 64))


def next_batch(batches):
    return batches.get().cuda()


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 8))
    model = DistributedDataParallel(layers.cuda(), init_sync=False)
    batches = queue.Queue(maxsize=2)
    threading.Thread(target=read_shard, args=(dist.get_rank(), batches), daemon=True).start()
    for step in range(STEPS):
        loss = model(next_batch(batches)).square().mean()
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.01 * parameter.grad
        model.zero_grad()
        value = loss.item()
        if dist.get_rank() == 0:
            print(f"step {step} loss {value:.4f}", flush=True)
    dist.destroy_process_group()


main()
