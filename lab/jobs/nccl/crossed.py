"""Two ranks share an encoder and a decoder, each with a group of its own, and reduce whichever is ready first."""

import gpus
import torch
import torch.distributed as dist


def reduce_gradients(groups, order):
    for name in order:
        gradient = torch.randn(1 << 18, device="cuda")
        dist.all_reduce(gradient, group=groups[name])
        torch.cuda.synchronize()


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    rank = dist.get_rank()
    groups = {"encoder": dist.new_group([1, 2]), "decoder": dist.new_group([1, 2])}
    loss = torch.zeros(1, device="cuda")
    for step in range(8):
        if rank > 0:
            reduce_gradients(groups, ["encoder", "decoder"] if (step, rank) == (4, 2) else ["decoder", "encoder"])
        dist.all_reduce(loss)
        value = loss.item()
        if rank == 0:
            print(f"step {step} loss {value:.4f}", flush=True)
    dist.destroy_process_group()


main()
