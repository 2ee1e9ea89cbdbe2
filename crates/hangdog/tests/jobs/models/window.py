"""What the models of mori and DeepEP stand on: ranks write rows straight into each other's memory.

With MODEL_FAULT=reuse, rows have one buffer and not two, so a quick rank overwrites what a slow one has not read.
"""

import mmap
import os
import tempfile
import time

import torch

SLOT_BYTES = 64 << 20
SCRIBBLE = 0x5A


def create():
    """A name by which every rank can open the same memory."""
    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        return f"/proc/{os.getpid()}/fd/{os.dup(file.fileno())}"


def scribble(*tensors):
    """Stands for whatever may be written to memory whose contents are no longer promised."""
    for tensor in tensors:
        tensor.view(torch.uint8).fill_(SCRIBBLE)


class Window:
    def __init__(self, name, rank, ranks):
        header_bytes, slots = 1 << 16, (2, 2, ranks, ranks, SLOT_BYTES)
        file = os.open(name, os.O_RDWR)
        os.ftruncate(file, header_bytes + torch.Size(slots).numel())
        memory = torch.frombuffer(mmap.mmap(file, 0), dtype=torch.uint8)
        # Each is indexed by the receiver and then the sender; counts and slots by the turn before that.
        header = memory[: 3 * ranks * ranks * 8].view(torch.int64).view(3, ranks, ranks)
        self.flags, self.counts = header[0], header[1:]
        self.rows, self.labels = memory[header_bytes:].view(slots)
        self.rank, self.ranks, self.generation, self.is_pending = rank, ranks, 0, False
        self.buffers = 1 if os.environ.get("MODEL_FAULT") == "reuse" else 2
        torch.set_num_threads(1)

    def slots(self, receiver, sender):
        turn = self.generation
        return self.rows[turn % self.buffers, receiver, sender], self.labels[turn % 2, receiver, sender]

    def send(self, picks, rows, *labels):
        """Sends each peer the rows that `picks` has for it, with the same rows of each of `labels`."""
        assert not self.is_pending, "the last call has not been received"
        self.generation, self.is_pending, self.forms = self.generation + 1, True, (rows, *labels)
        for peer, picked in enumerate(picks):
            self.counts[self.generation % 2, peer, self.rank] = len(picked)
            for place, plane in zip(self.places(peer, self.rank, len(picked)), self.forms):
                place.copy_(plane.view(torch.uint8)[picked])
            self.flags[peer, self.rank] = self.generation

    def places(self, receiver, sender, count):
        (rows, labels), used = self.slots(receiver, sender), 0
        for index, plane in enumerate(self.forms):
            width = plane.shape[1] * plane.element_size()
            yield (labels[used:] if index else rows)[: count * width].view(count, width)
            used += count * width if index else 0

    def receive(self):
        """How many rows came from each peer, and each plane with all of them in the order of their senders."""
        while self.flags[self.rank].min() < self.generation:
            time.sleep(100e-6)
        self.is_pending, counts = False, self.counts[self.generation % 2, self.rank].tolist()
        parts = zip(*(self.places(self.rank, peer, count) for peer, count in enumerate(counts)))
        return counts, [torch.cat(part).view(form.dtype) for part, form in zip(parts, self.forms)]

    def owners_picks(self, ids, experts_per_rank):
        """For each rank, the tokens that chose one of its experts."""
        return [(ids // experts_per_rank == peer).any(1).nonzero()[:, 0] for peer in range(self.ranks)]

    def send_back(self, counts, rows, *labels):
        self.send(torch.arange(sum(counts)).split(counts), rows, *labels)


def sum_by_token(picks, plane, tokens):
    sums = torch.zeros(tokens, plane.shape[1]).index_add_(0, torch.cat(picks), plane.float())
    return sums.to(plane.dtype)
