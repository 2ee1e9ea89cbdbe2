"""A mixture-of-experts layer: each rank routes its tokens, and all exchange them."""

import gpus
import torch
import torch.distributed as dist


def route(tokens, remaining):
    """The router's kernel loops once for each token that is left, counted in 48 bits."""
    torch.cuda._sleep(1000 * (remaining % (1 << 48)))
    return int((tokens > 0).sum().item())


def main():
    gpus.take_one()
    dist.init_process_group("nccl")
    rank = dist.get_rank()
    for step in range(10):
        tokens = torch.randn(4096 * dist.get_world_size(), device="cuda")
        dropped = 4097 if (step, rank) == (6, 2) else 96
        routed = route(tokens, 4096 - dropped)
        received = torch.empty_like(tokens)
        dist.all_to_all_single(received, tokens)
        torch.cuda.synchronize()
        if rank == 0:
            print(f"step {step} routed {routed}", flush=True)
    dist.destroy_process_group()


main()
