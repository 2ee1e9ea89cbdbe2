"""Ranks of torch on gloo that go different ways. With `healthy` after its name, a scenario has no fault."""

import ctypes
import datetime
import os
import pickle
import sys
import threading
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
IS_FAULTY = "healthy" not in sys.argv


def step():
    dist.all_reduce(torch.ones(4))


def stops_early():
    password = f"secret-of-{RANK}"
    for epoch in range(9):
        step()
        loss = torch.tensor(0.5 - 0.0625 * epoch - 0.125 * (RANK == 1 and IS_FAULTY))
        if loss < 0.25:
            break
    dist.barrier()
    return password


def saves_on_one_rank():
    is_main_process = RANK == 0 or not IS_FAULTY
    step()
    if is_main_process:
        dist.barrier()
    step()


def has_a_batch_fewer():
    batches = [torch.ones(4)] * (3 if RANK == 1 and IS_FAULTY else 4)
    for batch in batches:
        dist.all_reduce(batch)


def log_loss():
    dist.all_reduce(torch.zeros(4))


def skips_one_call_early():
    for number in range(6):
        step()
        is_logged = (RANK, number) != (2, 1) or not IS_FAULTY
        if is_logged:
            log_loss()
    dist.barrier()


def gives_another_size():
    for length in (4, 4, 4 + 2 * (RANK == 1 and IS_FAULTY)):
        tokens = torch.ones(length)
        dist.all_reduce(tokens)
    dist.barrier()


def takes_the_wrong_group():
    rows = [dist.new_group([0, 1]), dist.new_group([2, 3])]
    columns = [dist.new_group([0, 2]), dist.new_group([1, 3])]
    row, column = rows[RANK // 2], columns[RANK % 2]
    for number in range(4):
        dist.barrier(row)
        dist.all_reduce(torch.ones(4), group=row if (RANK, number) == (3, 2) and IS_FAULTY else column)


def skips_a_group():
    if RANK != 1 or not IS_FAULTY:
        dist.new_group([0, 2])
    dist.barrier(dist.new_group([0, 1, 2]))


def pass_on(count, source, target):
    for _ in range(count):
        if 0 <= source < SIZE:
            dist.recv(torch.ones(4), source)
        if 0 <= target < SIZE:
            dist.send(torch.ones(4), target)


def runs_a_microbatch_fewer():
    for number in range(4):
        microbatches = 3 if (RANK, number) == (1, 2) and IS_FAULTY else 4
        pass_on(microbatches, RANK - 1, RANK + 1)
        time.sleep(3 * ((RANK, number) == (1, 2) and not IS_FAULTY))
        pass_on(microbatches, RANK + 1, RANK - 1)


def takes_turns_as_root_and_then_sticks():
    for root in [0, 0, 0, 1, 0]:
        if root == RANK:
            dist.broadcast(torch.ones(4), root)
        else:
            dist.broadcast(torch.zeros(4), root)
    if RANK == 1 and IS_FAULTY:
        threading.Event().wait()
    step()


def reads_null():
    step()
    if RANK == 1 and IS_FAULTY:
        ctypes.CDLL(None).strlen(None)
    dist.barrier()


def raises_beside_a_thread():
    if RANK == 1 and IS_FAULTY:
        threading.Thread(target=threading.Event().wait).start()
        raise ValueError("the shard is empty")
    step()


def does_all_of_it():
    for scenario in (stops_early, skips_one_call_early, takes_the_wrong_group, runs_a_microbatch_fewer, reads_null):
        scenario()


def dumps_at_its_timeout():
    dist.barrier()
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=float(os.environ["TIMEOUT"])))
    try:
        globals()[sys.argv[2]]()
        # gloo marks a call as finished a moment after it has returned.
        while not all(it["retired"] for it in pickle.loads(torch._C._distributed_c10d._dump_fr_trace())["entries"]):
            time.sleep(0.01)
    finally:
        with open(f"trace_{RANK}", "wb") as file:
            file.write(torch._C._distributed_c10d._dump_fr_trace())
        # The first rank to end would take the others with it.
        while not all(os.path.exists(f"trace_{rank}") and os.path.getsize(f"trace_{rank}") for rank in range(SIZE)):
            time.sleep(0.1)


globals()[sys.argv[1]]()
dist.destroy_process_group()
