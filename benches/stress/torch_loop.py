"""Prints how many 1 MiB all-gathers a second gloo does when torch generates and compares the data."""

import sys
import time

import torch
import torch.distributed as dist

ELEMENTS = (1 << 20) // 2
BATCH = 10


def payload(epoch: int, rank: int) -> torch.Tensor:
    return torch.randn(ELEMENTS, generator=torch.Generator().manual_seed(epoch * 4096 + rank)).to(torch.bfloat16)


def main() -> None:
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
    out, goes_on = torch.empty(ranks * ELEMENTS, dtype=torch.bfloat16), torch.ones(1)
    epoch, start = 0, time.perf_counter()
    while goes_on.item():
        for _ in range(BATCH):
            epoch += 1
            gather(out, payload(epoch, rank))
            assert torch.equal(out, torch.cat([payload(epoch, source) for source in range(ranks)]))
        dist.broadcast(goes_on.fill_(time.perf_counter() - start < float(sys.argv[1])), 0)
    if rank == 0:
        print(epoch / (time.perf_counter() - start))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
