"""Never waits for the device, so its launch queue fills. With --full-log, one rank's log has no reader."""

import os
import sys

import gpus
import torch
import torch.distributed as dist


def write_log(descriptor, text):
    os.write(descriptor, text.encode())


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    rank = dist.get_rank()
    state = torch.zeros(1 << 10, device="cuda")
    _reader, log = os.pipe()
    for step in range(8):
        if (step, rank) == (2, 1) and "--full-log" in sys.argv:
            write_log(log, "a long report\n" * 100_000)
        gpus.work(12 if (step, rank) == (3, 1) else 0.01)
        dist.all_reduce(state)
        for _ in range(1500):
            state.mul_(0.999)
    print(f"rank {rank} ends with {state.norm().item():.4f}", flush=True)
    dist.destroy_process_group()


main()
