"""Results are views of the op's own buffers. Combine spoils those of dispatch and zeroes its count, and the next
dispatch spoils those of combine. AsyncLL's results are there only after the receiving call."""

import enum
from dataclasses import dataclass

import torch
from window import scribble, sum_by_token

from . import shmem

EpDispatchCombineKernelType = enum.Enum("Kernel", "IntraNode IntraNodeLL InterNode InterNodeV1 InterNodeV1LL AsyncLL")


@dataclass
class EpDispatchCombineConfig:
    data_type: torch.dtype
    rank: int
    world_size: int
    hidden_dim: int
    scale_dim: int
    scale_type_size: int
    max_token_type_size: int
    max_num_inp_token_per_rank: int
    num_experts_per_rank: int
    num_experts_per_token: int
    warp_num_per_block: int = 8
    block_num: int = 80
    use_external_inp_buf: bool = True
    kernel_type: EpDispatchCombineKernelType = EpDispatchCombineKernelType.IntraNode
    gpu_per_node: int = 8
    rdma_block_num: int = 0


class EpDispatchCombineOp:
    def __init__(self, config):
        assert config.world_size % config.gpu_per_node == 0
        self.config, self.buffers = config, {}
        self.most_rows = config.world_size * config.max_num_inp_token_per_rank
        self.is_split = config.kernel_type == EpDispatchCombineKernelType.AsyncLL
        self.count, self.combined = torch.zeros(1, dtype=torch.int32), []

    def _buffer(self, name, rows, width, dtype):
        if name not in self.buffers:
            self.buffers[name] = torch.empty(rows, width, dtype=dtype)
            scribble(self.buffers[name])
        return self.buffers[name]

    def get_registered_combine_input_buffer(self, dtype):
        return self._buffer("combine input", self.most_rows, self.config.hidden_dim, dtype)

    def dispatch(self, input, weights, scales, indices):
        config = self.config
        assert input.dtype == config.data_type and input.shape[1] == config.hidden_dim
        assert len(input) <= config.max_num_inp_token_per_rank
        assert (indices.dtype, weights.dtype) == (torch.int32, torch.float32)
        assert indices.shape == weights.shape == (len(input), config.num_experts_per_token)
        assert scales is None or (scales.shape[1], scales.element_size()) == (config.scale_dim, config.scale_type_size)
        planes = [input, weights, indices, *([] if scales is None else [scales])]
        scribble(*self.combined)
        self.picks, self.ids = shmem.heap.owners_picks(indices, config.num_experts_per_rank), indices.clone()
        shmem.heap.send(self.picks, *planes)
        self.out = [self._buffer(n, self.most_rows, plane.shape[1], plane.dtype) for n, plane in enumerate(planes)]
        if not self.is_split:
            self._receive_dispatch()
        return self.out[0], self.out[1], None if scales is None else self.out[3], self.out[2], self.count

    def _receive_dispatch(self):
        self.arrivals, planes = shmem.heap.receive()
        for buffer, plane in zip(self.out, planes):
            buffer[: len(plane)] = plane
        self.count[0] = sum(self.arrivals)

    def combine(self, input, weights, indices):
        config = self.config
        assert torch.equal(indices, self.ids), "combine takes the ids that this rank sent"
        assert input.element_size() <= config.max_token_type_size
        planes = [input if config.use_external_inp_buf else self.get_registered_combine_input_buffer(input.dtype)]
        planes += [] if weights is None else [weights]
        shmem.heap.send_back(self.arrivals, *planes)
        scribble(*self.out)
        self.count.zero_()
        tokens = config.max_num_inp_token_per_rank
        self.combined = [
            self._buffer(("sum", n), tokens, plane.shape[1], plane.dtype) for n, plane in enumerate(planes)
        ]
        if not self.is_split:
            self._receive_combine()
        return self.combined[0], None if weights is None else self.combined[1]

    def _receive_combine(self):
        for buffer, plane in zip(self.combined, shmem.heap.receive()[1]):
            buffer[: len(self.ids)] = sum_by_token(self.picks, plane, len(self.ids))

    def dispatch_send(self, input, weights, scales, indices):
        return self.dispatch(input, weights, scales, indices)

    def combine_send(self, input, weights, indices):
        return self.combine(input, weights, indices)

    def dispatch_recv(self):
        assert self.is_split
        self._receive_dispatch()

    def combine_recv(self):
        assert self.is_split
        self._receive_combine()
