"""Two ranks swap their borders. Whoever has the newer one sends first, which goes wrong at a tie."""

import gpus
import torch
import torch.distributed as dist


def swap_borders(ours, theirs, peer, sends_first):
    if sends_first:
        dist.send(ours, peer)
        dist.recv(theirs, peer)
    else:
        dist.recv(theirs, peer)
        dist.send(ours, peer)
    torch.cuda.synchronize()


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    rank = dist.get_rank()
    # NCCL can buffer a small send. These are too large for that.
    ours, theirs = (torch.empty(1 << 25, device="cuda") for _ in range(2))
    dist.barrier()
    for step in range(8):
        versions = [step, 4]
        swap_borders(ours, theirs, 1 - rank, versions[rank] >= versions[1 - rank])
        if rank == 0:
            print(f"step {step}", flush=True)
    dist.destroy_process_group()


main()
