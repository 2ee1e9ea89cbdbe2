"""What lets the jobs run alike in the GPU lab and on real GPUs, however few."""

import math
import os
import time

import torch

IN_LAB = "GPU_LAB" in os.environ
LAB_CYCLES_PER_SECOND = 1_980_000_000


class Sweeps:
    """Real kernels that move memory. As a graph, seconds of them can be queued without filling the launch queue."""

    def __init__(self):
        self.buffer = torch.zeros(1 << 27, device="cuda")  # 512 MiB, which no cache holds
        self.buffer.add_(1)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            for _ in range(200):
                self.buffer.add_(1)
        self.time_one_replay()  # The first also uploads the graph.
        self.seconds_each = self.time_one_replay()

    def time_one_replay(self):
        began = time.monotonic()
        self.graph.replay()
        torch.cuda.synchronize()
        return time.monotonic() - began

    def queue(self, seconds):
        for _ in range(math.ceil(seconds / self.seconds_each)):
            self.graph.replay()


sweeps = None


def take_one():
    """Chooses this rank's GPU. Call it before `init_process_group`."""
    global sweeps
    rank, count = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
    if int(os.environ["LOCAL_WORLD_SIZE"]) > count:
        # NCCL refuses two ranks on one GPU, unless it takes them for different hosts.
        os.environ["NCCL_HOSTID"] = f"host-of-rank-{rank}"
    torch.cuda.set_device(rank % count)
    if not IN_LAB:
        sweeps = Sweeps()


def work(seconds):
    """Queues healthy work of about that length on the current stream, and does not wait for it."""
    if IN_LAB:
        torch.cuda._sleep(int(seconds * LAB_CYCLES_PER_SECOND))
    else:
        sweeps.queue(seconds)
