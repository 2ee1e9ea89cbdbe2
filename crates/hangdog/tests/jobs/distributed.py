"""torch.distributed jobs on gloo, healthy, hung and failing."""

import os
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist


def reduce(length=4, group=None):
    dist.all_reduce(torch.ones(length), group=group)


def trains(rank):
    for step in range(40):
        time.sleep(4 if (rank, step) == (1, 20) else 0.01)
        reduce()
    # A forked child that exits in the ordinary way must not disturb the shim.
    child = os.fork()
    if child == 0:
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert [thread.name for thread in threading.enumerate()] == ["MainThread"]
    assert "torch._inductor" not in sys.modules


def guilty():
    dist.barrier()


def one_is_in_another(rank):
    reduce()
    if rank == 2:
        guilty()
    reduce()


def one_misses_its_subgroup(rank):
    pair = dist.new_group([0, 1])
    if rank == 0:
        reduce(group=pair)
    threading.Event().wait()


class Stuck(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return index or threading.Event().wait()


def loader_is_stuck(rank):
    if rank == 1:
        next(iter(torch.utils.data.DataLoader(Stuck(), num_workers=2)))
    reduce()


def one_raises(rank):
    reduce()
    if rank == 1:
        raise ValueError("bad shard")
    reduce()


def one_crashes(rank):
    reduce()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGSEGV)
    reduce()


def main(rank, world_size, rendezvous):
    dist.init_process_group("gloo", rendezvous, rank=rank, world_size=world_size)
    globals()[sys.argv[1]](rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    if "RANK" in os.environ:
        main(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), "env://")
    else:
        torch.multiprocessing.spawn(main, args=(3, f"file://{os.getcwd()}/rendezvous"), nprocs=3)
