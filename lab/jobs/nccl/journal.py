"""Trains with a short timeout on collectives, and keeps a journal of each rank's losses."""

import threading
from datetime import timedelta

import gpus
import torch
import torch.distributed as dist


class Journal:
    def __init__(self, capacity):
        self.capacity, self.entries, self.lock = capacity, [], threading.Lock()

    def append(self, entry):
        with self.lock:
            self.entries.append(entry)
            if len(self.entries) > self.capacity:
                self.rotate()

    def rotate(self):
        with self.lock:
            self.entries.clear()


def main():
    gpus.take_one()
    dist.init_process_group("nccl", timeout=timedelta(seconds=20))
    rank = dist.get_rank()
    journal = Journal(capacity=6 if rank == dist.get_world_size() - 1 else 100)
    for step in range(12):
        gradient = torch.randn(1 << 20, device="cuda")
        dist.all_reduce(gradient)
        journal.append(gradient.norm().item())
        if rank == 0:
            print(f"step {step}", flush=True)
    dist.destroy_process_group()


main()
