"""A model of the documented contract of DeepEP's `Buffer`, on the processor. `signatures.py` holds it to the real one.

Normal mode gives local ids, with -1 and weight 0 for other ranks' experts. Low-latency results are padded, only two
of them are valid at a time, and their buffers must be cleaned after any other use. A call that was asked to return
early has no results until its event is waited for or its hook is called.
"""

from collections import deque
from types import SimpleNamespace

import torch
import torch.distributed as dist
import window
from window import scribble, sum_by_token

__version__ = "model"
topk_idx_t = torch.int64


class Config:
    def get_nvl_buffer_size_hint(self, hidden_bytes, num_ranks):
        return 256 * hidden_bytes * num_ranks

    def get_rdma_buffer_size_hint(self, hidden_bytes, num_ranks):
        return 0


def deliver(outputs, make, is_late):
    """Has `make` fill `outputs` now, or gives the function that will."""

    def fill():
        for output, made in zip(outputs, make()):
            output.copy_(made)

    scribble(*outputs)
    return fill if is_late else fill()


class Buffer:
    def __init__(
        self,
        group,
        num_nvl_bytes=0,
        num_rdma_bytes=0,
        low_latency_mode=False,
        *,
        num_qps_per_rank=24,
        explicitly_destroy=False,
    ):
        self.rank, self.ranks, names = group.rank(), group.size(), [window.create()]
        dist.broadcast_object_list(names, group=group)
        self.window = window.Window(names[0], self.rank, self.ranks)
        self.nvl_bytes, self.rdma_bytes, self.is_low_latency = num_nvl_bytes, num_rdma_bytes, low_latency_mode
        self.may_destroy, self.queue_pairs = explicitly_destroy, num_qps_per_rank
        self.clean_for, self.results, self.combine_input = None, deque(), None

    def destroy(self):
        assert self.may_destroy and not self.window.is_pending

    @staticmethod
    def get_dispatch_config(num_ranks):
        return Config()

    @staticmethod
    def get_combine_config(num_ranks):
        return Config()

    @staticmethod
    def get_low_latency_rdma_size_hint(num_max_dispatch_tokens_per_rank, hidden, num_ranks, num_experts):
        return 4 * num_max_dispatch_tokens_per_rank * hidden * num_experts

    def get_dispatch_layout(self, topk_idx, num_experts):
        assert topk_idx.dtype == topk_idx_t
        is_in_rank = (topk_idx[:, :, None] // (num_experts // self.ranks) == torch.arange(self.ranks)).any(1)
        per_expert = torch.bincount(topk_idx[topk_idx >= 0], minlength=num_experts).int()
        return is_in_rank.sum(0).int(), None, per_expert, is_in_rank, None

    def dispatch(
        self,
        x,
        *,
        num_tokens_per_rank=None,
        num_tokens_per_rdma_rank=None,
        is_token_in_rank=None,
        num_tokens_per_expert=None,
        topk_idx=None,
        topk_weights=None,
        async_finish=False,
    ):
        tokens, *scales = x if isinstance(x, tuple) else (x,)
        assert tokens.dtype == (torch.float8_e4m3fn if scales else torch.bfloat16) and topk_idx.dtype == topk_idx_t
        assert all(plane.dtype == torch.float32 and plane.shape[1] * 128 == tokens.shape[1] for plane in scales)
        assert self.nvl_bytes >= Config().get_nvl_buffer_size_hint(2 * tokens.shape[1], self.ranks)
        assert torch.equal(num_tokens_per_rank, is_token_in_rank.sum(0).int())
        picks, experts = [chosen.nonzero()[:, 0] for chosen in is_token_in_rank.T], len(num_tokens_per_expert)
        self.clean_for = None
        self.window.send(picks, tokens, topk_idx, topk_weights, *scales)
        # The host waits for the counts, as it really does.
        arrivals, (rows, ids, weights, *scales) = self.window.receive()
        is_here = ids // (experts // self.ranks) == self.rank
        made = [rows, torch.where(is_here, ids % (experts // self.ranks), -1), weights * is_here, *scales]
        out = [torch.empty_like(plane) for plane in made]
        event = SimpleNamespace(current_stream_wait=deliver(out, lambda: made, async_finish))
        return (out[0], out[3]) if scales else out[0], out[1], out[2], [], (picks, arrivals, len(tokens)), event

    def combine(self, x, handle, topk_weights=None, *, async_finish=False):
        picks, arrivals, tokens = handle
        assert x.dtype == torch.bfloat16 and len(x) == len(topk_weights) == sum(arrivals)
        self.window.send_back(arrivals, x, topk_weights)
        out = [plane.new_empty(tokens, plane.shape[1]) for plane in (x, topk_weights)]

        def sums():
            return [sum_by_token(picks, plane, tokens) for plane in self.window.receive()[1]]

        return *out, SimpleNamespace(current_stream_wait=deliver(out, sums, async_finish))

    def clean_low_latency_buffer(self, num_max_dispatch_tokens_per_rank, hidden, num_experts):
        self.clean_for = (num_max_dispatch_tokens_per_rank, hidden, num_experts)

    def _hold(self, result):
        self.results.append(result)
        if len(self.results) > 2:
            scribble(self.results.popleft())
        return result

    def low_latency_dispatch(
        self, x, topk_idx, num_max_dispatch_tokens_per_rank, num_experts, *, use_fp8=True, return_recv_hook=False
    ):
        most, hidden, experts = num_max_dispatch_tokens_per_rank, x.shape[1], num_experts // self.ranks
        assert self.is_low_latency and not use_fp8 and (x.dtype, topk_idx.dtype) == (torch.bfloat16, topk_idx_t)
        assert len(x) <= most and most * self.ranks % 4 == 0 and self.queue_pairs >= experts
        assert self.clean_for == (most, hidden, num_experts), "the buffers are dirty"
        assert self.rdma_bytes >= self.get_low_latency_rdma_size_hint(most, hidden, self.ranks, num_experts)
        choices = topk_idx.reshape(-1, 1)
        picks = self.window.owners_picks(choices, experts)
        self.window.send(picks, x.repeat_interleave(topk_idx.shape[1], 0), choices)
        padded = self._hold(x.new_empty(experts, most * self.ranks, hidden))
        counts, handle = torch.empty(experts, dtype=torch.int32), SimpleNamespace(picks=picks, shape=padded.shape)

        def arrived():
            handle.arrivals, (rows, ids) = self.window.receive()
            is_for = ids % experts == torch.arange(experts)
            handle.places = ids[:, 0] % experts, (is_for.cumsum(0) - 1)[is_for]
            return padded.index_put_(handle.places, rows), is_for.sum(0)

        return padded, counts, handle, None, deliver([padded, counts], arrived, return_recv_hook)

    def get_next_low_latency_combine_buffer(self, handle):
        self.combine_input = torch.empty(handle.shape, dtype=torch.bfloat16)
        return self.combine_input

    def low_latency_combine(self, x, topk_idx, topk_weights, handle, *, zero_copy=False, return_recv_hook=False):
        assert x.shape == handle.shape and x.dtype == torch.bfloat16 and topk_idx.dtype == topk_idx_t
        self.window.send_back(handle.arrivals, (self.combine_input if zero_copy else x)[handle.places])
        sums, top_k = self._hold(x.new_empty(len(topk_idx), x.shape[2])), topk_idx.shape[1]

        def weighted():
            # The weights are read only now, by the receiving half.
            rows = self.window.receive()[1][0] * topk_weights.reshape(-1, 1)[torch.cat(handle.picks)]
            return [sum_by_token([picked // top_k for picked in handle.picks], rows, len(sums))]

        return sums, None, deliver([sums], weighted, return_recv_hook)
