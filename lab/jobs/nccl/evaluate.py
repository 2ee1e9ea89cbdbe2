"""After training, rank 0 evaluates alone and in silence. The other rank leaves."""

import gpus
import torch
import torch.distributed as dist


def evaluate(weights):
    total = 0.0
    for _ in range(40):
        gpus.work(0.3)
        total += weights.sum().item()
    return total


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    weights = torch.zeros(1 << 18, device="cuda")
    for _ in range(5):
        dist.all_reduce(weights)
    torch.cuda.synchronize()
    if dist.get_rank() == 0:
        print(f"score {evaluate(weights):.4f}", flush=True)
    dist.destroy_process_group()


main()
