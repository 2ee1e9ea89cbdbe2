"""Two pairs of ranks work on problems of their own, and compare their results at the end."""

import gpus
import torch
import torch.distributed as dist


def solve(group, seconds):
    gpus.work(seconds)
    partial = torch.randn(1 << 18, device="cuda")
    dist.all_reduce(partial, group=group)
    return partial.sum().item()


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    rank = dist.get_rank()
    pair = [dist.new_group([0, 1]), dist.new_group([2, 3])][rank // 2]
    for seconds in (0.01, 0.01, 0.01, 18):
        result = solve(pair, seconds)
        if rank == 0:
            print(f"result {result:.4f}", flush=True)
    best = torch.tensor([result], device="cuda")
    dist.all_reduce(best, dist.ReduceOp.MAX)
    torch.cuda.synchronize()
    dist.destroy_process_group()


main()
