"""Gathers shards of unequal length, then trains. With --lose-upload, one rank awaits an upload that never began."""

import concurrent.futures
import sys

import gpus
import torch
import torch.distributed as dist


def gather_vocabulary(rank, size):
    shards = [torch.zeros(1000 + 10 * owner, device="cuda") for owner in range(size)]
    dist.all_gather(shards, torch.ones(1000 + 10 * rank, device="cuda"))
    with dist._coalescing_manager(device=torch.device("cuda", torch.cuda.current_device())):
        for shard in shards:
            dist.broadcast(shard, 0)
    return shards


def finish_upload(has_begun):
    upload = concurrent.futures.Future()
    if has_begun:
        upload.set_result("done")
    return upload.result()


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    rank = dist.get_rank()
    dist.barrier()
    gather_vocabulary(rank, dist.get_world_size())
    for step in range(8):
        finish_upload((step, rank) != (3, 1) or "--lose-upload" not in sys.argv)
        gpus.work(12 if (step, rank) == (5, 2) else 0.01)
        torch.cuda.synchronize()
        gradient = torch.randn(1 << 18, device="cuda")
        dist.all_reduce(gradient)
        norm = gradient.norm().item()
        if rank == 0:
            print(f"step {step} norm {norm:.4f}", flush=True)
    dist.destroy_process_group()


main()
