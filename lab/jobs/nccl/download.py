"""One rank has a child process fetch the data at a limited rate, while the other waits in a broadcast."""

import subprocess
import sys

import gpus
import torch
import torch.distributed as dist

FETCH = """
import time
with open("data.bin", "wb", buffering=0) as file:
    for _ in range(6):
        time.sleep(2)
        file.write(bytes(1000))
"""


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    data = torch.zeros(6000, device="cuda")
    dist.barrier()
    if dist.get_rank() == 0:
        subprocess.run([sys.executable, "-c", FETCH], check=True)
    dist.broadcast(data, 0)
    print(f"the data's sum is {data.sum().item()}", flush=True)
    dist.destroy_process_group()


main()
