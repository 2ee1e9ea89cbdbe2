"""Checks that the lab behaves as README.md says. Run it as `gpu-lab python3 check.py`."""

import ctypes
import hashlib
import json
import multiprocessing
import os
import socket
import time
from pathlib import Path

RANKS = 3
CYCLES_PER_SECOND = 1_980_000_000
nvml = ctypes.CDLL("libnvidia-ml.so.1")


def expect(what, found, wanted):
    assert found == wanted, f"{what}: {found}, not {wanted}"
    print("ok:", what, flush=True)


def exercise(rank, torch, dist):
    """What each rank can check for itself."""
    data = torch.tensor([1.0, 2.0]).cuda()
    assert data.clone().tolist() == [1.0, 2.0]

    # A collective waits for the slowest stream, through an event; the host does not.
    dist.barrier()
    start, end, side = torch.cuda.Event(True), torch.cuda.Event(True), torch.cuda.Stream()
    start.record()
    if rank == 0:
        with torch.cuda.stream(side):
            torch.cuda._sleep(2 * CYCLES_PER_SECOND)
        torch.cuda.current_stream().wait_stream(side)
    dist.all_reduce(data, async_op=True).wait()
    end.record()
    assert not end.query()
    end.synchronize()
    assert start.elapsed_time(end) > 1000

    # Sends and receives in a group go side by side, so this ring does not deadlock.
    ring = [dist.P2POp(dist.isend, data, (rank + 1) % RANKS), dist.P2POp(dist.irecv, data.clone(), (rank - 1) % RANKS)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    pair = dist.new_group([0, 2])
    if rank != 1:
        dist.all_reduce(data, group=pair)

    # A host that runs too far ahead is held up in a launch.
    torch.cuda.synchronize()
    began = time.monotonic()
    torch.cuda._sleep(CYCLES_PER_SECOND)
    for _ in range(1100):
        data.add_(1)
    assert time.monotonic() - began > 0.9
    torch.cuda.synchronize()


def run_rank(rank, port, ready):
    """Ends with rank 0 in a collective, rank 1 idle, and rank 2 in a long kernel."""
    import torch
    import torch.distributed as dist

    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"tcp://127.0.0.1:{port}", rank=rank, world_size=RANKS)
    exercise(rank, torch, dist)
    if rank == 0:
        dist.all_gather_into_tensor(torch.empty(RANKS, device="cuda"), torch.empty(1, device="cuda"))
    if rank == 2:
        torch.cuda._sleep(600 * CYCLES_PER_SECOND)
    ready.release()
    torch.cuda.synchronize()
    time.sleep(600)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def device(index):
    handle = ctypes.c_void_p()
    assert nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)) == 0
    return handle


def load(index):
    rates = (ctypes.c_uint * 2)()
    assert nvml.nvmlDeviceGetUtilizationRates(device(index), rates) == 0
    return tuple(rates)


def pids(index):
    count, words = ctypes.c_uint(4), (ctypes.c_uint * 24)()
    assert nvml.nvmlDeviceGetComputeRunningProcesses_v3(device(index), ctypes.byref(count), words) == 0
    return words[: 6 * count.value : 6]


def ras_status(port):
    with socket.create_connection(("127.0.0.1", port), timeout=10) as client:
        client.sendall(b"CLIENT PROTOCOL 2\nSET FORMAT json\nSTATUS\n")
        return json.loads(client.makefile().read().split("\n", 2)[2])


def state_digest():
    return hashlib.sha256(Path("/dev/nvidiactl").read_bytes()).digest()


def watch(ranks, ras_port):
    """What can be seen from outside."""
    time.sleep(2)
    assert nvml.nvmlInit_v2() == 0
    before = state_digest()
    expect(
        "NVML's load when waiting, idle and at work", [load(gpu) for gpu in range(RANKS)], [(100, 0), (0, 0), (100, 60)]
    )
    expect("NVML's processes", [pids(gpu) for gpu in range(RANKS)], [[rank.pid] for rank in ranks])
    world = max(ras_status(ras_port)["communicators"], key=lambda communicator: communicator["size"])
    expect("RAS's counts", [rank["collective_counts"]["AllGather"] for rank in world["ranks"]], [1, 0, 0])
    names = {path.read_text().strip() for path in Path(f"/proc/{ranks[0].pid}/task").glob("*/comm")}
    expect("the driver's thread", "cuda-EvtHandlr" in names, True)
    time.sleep(2)
    expect("the shared state is still", state_digest(), before)


def main():
    port, ras_port = free_port(), free_port()
    os.environ["NCCL_RAS_ADDR"] = f"localhost:{ras_port}"
    context = multiprocessing.get_context("spawn")
    ready = context.Semaphore(0)
    ranks = [context.Process(target=run_rank, args=(rank, port, ready)) for rank in range(RANKS)]
    for rank in ranks:
        rank.start()
    try:
        for _ in ranks:
            while not ready.acquire(timeout=1):
                assert all(rank.is_alive() for rank in ranks), "a rank failed"
        print("ok: copies, events, collectives, sends and a full queue")
        watch(ranks, ras_port)
    finally:
        for rank in ranks:
            rank.kill()
            rank.join()
    expect("the dead leave the GPUs idle", (load(0), pids(0)), ((0, 0), []))


if __name__ == "__main__":
    main()
