"""Reduces gradients in buckets, asynchronously, first among neighbours and then among all."""

import gpus
import torch
import torch.distributed as dist


def reduce_buckets(buckets, group):
    requests = [dist.all_reduce(bucket, group=group, async_op=True) for bucket in buckets]
    for request in requests:
        request.wait()


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    rank = dist.get_rank()
    neighbours = {pair: dist.new_group(list(pair)) for pair in [(1, 2), (0, 1)]}
    mine = [group for pair, group in neighbours.items() if rank in pair]
    buckets = [torch.zeros(1 << 18, device="cuda") for _ in range(3)]
    for step in range(6):
        gpus.work(12 if (step, rank) == (3, 2) else 0.01)
        for group in mine:
            reduce_buckets(buckets, group)
        reduce_buckets(buckets, dist.group.WORLD)
        norm = buckets[0].norm().item()
        if rank == 0:
            print(f"step {step} norm {norm:.4f}", flush=True)
    dist.destroy_process_group()


main()
