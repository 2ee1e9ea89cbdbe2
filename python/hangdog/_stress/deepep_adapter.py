"""DeepEP's `Buffer`: normal mode for `per-rank` cases, and low latency for `per-expert` ones.

It stands alone, so a copy runs as `--backend python:FILE.py:DeepEp`.
"""

from __future__ import annotations

import os
from typing import Any, ClassVar

import deep_ep
import torch

NORMAL_RANKS = (2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 144, 160)
LOW_LATENCY_HIDDEN = (2048, 2560, 3072, 4096, 5120, 6144, 7168, 8192)
LOW_LATENCY_TOP_K = 11


class DeepEp:
    arrays = "torch"
    dtypes = ("bf16", "e4m3fn")
    contract = ("per-rank", "per-expert")
    returned_ids = "local"
    sums_weights = True
    plan_options: ClassVar = {"split": False, "zero-copy": False}
    version = f"DeepEP {getattr(deep_ep, '__version__', '')}".strip()

    def __init__(self, context: Any) -> None:
        self.context, self.ranks = context, context.ranks
        self.clean_for: tuple[int, int, int] | None = None
        self.id_type = getattr(deep_ep, "topk_idx_t", torch.int64)
        runs = [case for case in context.cases if case.shape and case.dtype in self.dtypes]
        self.shapes = [case.shape for case in runs if not self.lacks(case.method, case.dtype, case)]
        self.buffer: Any = self.make_buffer() if self.shapes else None

    def lacks(self, method: str, dtype: str, case: Any) -> str | None:
        shape = case.shape
        if shape.contract == "per-expert":
            if dtype != "bf16":
                return "DeepEP's low-latency fp8 quantises, so its results are not exact"
            if shape.hidden not in LOW_LATENCY_HIDDEN or shape.top_k > LOW_LATENCY_TOP_K:
                return "DeepEP has no low-latency kernel for that hidden size or top-k"
            return None if self.ranks < 8 or self.ranks % 8 == 0 else "DeepEP needs whole hosts of 8 ranks"
        if self.ranks not in NORMAL_RANKS:
            return f"DeepEP's normal mode does not run on {self.ranks} ranks"
        if shape.hidden % 128 or shape.hidden >= 8192:
            return "DeepEP's normal mode is run on hidden sizes that are multiples of 128, below 8192"
        if shape.scales and (shape.scales, shape.scale_size) != (shape.hidden // 128, 4):
            return "DeepEP takes one f32 scale for 128 elements"
        return "zero-copy is for DeepEP's low-latency mode" if case.options["zero-copy"] else None

    def layout(self, shape: Any) -> tuple[int, int, int]:
        """The low-latency buffers' tokens, which are a multiple of 4, their hidden size and their experts."""
        return -(-shape.max_tokens // 4) * 4, shape.hidden, self.ranks * shape.experts_per_rank

    def make_buffer(self) -> Any:
        """One that is large enough for every case, since a process can start NVSHMEM only once."""
        buffer, ranks, nvl, rdma, queue_pairs, depth = deep_ep.Buffer, self.ranks, 0, 0, 24, 1024
        for shape in self.shapes:
            tokens, hidden, experts = self.layout(shape)
            if shape.contract == "per-expert":
                rdma = max(rdma, buffer.get_low_latency_rdma_size_hint(tokens, hidden, ranks, experts))
                queue_pairs, depth = max(queue_pairs, shape.experts_per_rank), max(depth, 2 * tokens + 2)
                continue
            for config in (buffer.get_dispatch_config(ranks), buffer.get_combine_config(ranks)):
                nvl = max(nvl, config.get_nvl_buffer_size_hint(2 * hidden, ranks))
                rdma = max(rdma, config.get_rdma_buffer_size_hint(2 * hidden, ranks))
        os.environ.setdefault("NVSHMEM_QP_DEPTH", str(1 << (depth - 1).bit_length()))
        is_low_latency = any(shape.contract == "per-expert" for shape in self.shapes)
        group = self.context.process_group()
        return buffer(group, nvl, rdma, is_low_latency, num_qps_per_rank=queue_pairs, explicitly_destroy=True)

    def dispatch(self, tokens: Any, ids: Any, weights: Any, scales: Any, shape: Any, case: Any) -> Any:
        self.ids, self.weights, split = ids.to(self.id_type), weights, case.options["split"]
        most_tokens, _, experts = layout = self.layout(shape)
        if shape.contract == "per-expert":
            # Another shape, or the normal mode, leaves data where these kernels expect zeros.
            if self.clean_for != layout:
                self.buffer.clean_low_latency_buffer(*layout)
                self.clean_for = layout
            rows, counts, self.handle, _, hook = self.buffer.low_latency_dispatch(
                tokens, self.ids, most_tokens, experts, use_fp8=False, return_recv_hook=split
            )
            return finish(hook if split else None, lambda: (rows, None, None, None, counts))
        self.clean_for = None
        per_rank, per_host, per_expert, is_in_rank, _ = self.buffer.get_dispatch_layout(self.ids, experts)
        received, row_ids, row_weights, _, self.handle, event = self.buffer.dispatch(
            tokens if scales is None else (tokens, scales),
            num_tokens_per_rank=per_rank,
            num_tokens_per_rdma_rank=per_host,
            is_token_in_rank=is_in_rank,
            num_tokens_per_expert=per_expert,
            topk_idx=self.ids,
            topk_weights=weights,
            async_finish=split,
        )
        rows, row_scales = (received, None) if scales is None else received
        wait = event.current_stream_wait if split else None
        return finish(wait, lambda: (rows, row_ids.to(torch.int32), row_weights, row_scales, len(rows)))

    def combine(self, rows: Any, weights: Any = None, *, case: Any) -> Any:
        split, zero_copy = case.options["split"], case.options["zero-copy"]
        if case.shape.contract == "per-rank":
            sums, summed_weights, event = self.buffer.combine(rows, self.handle, weights, async_finish=split)
            return finish(event.current_stream_wait if split else None, lambda: (sums, summed_weights))
        if zero_copy:
            rows = self.buffer.get_next_low_latency_combine_buffer(self.handle).copy_(rows)
        sums, _, hook = self.buffer.low_latency_combine(
            rows, self.ids, self.weights, self.handle, zero_copy=zero_copy, return_recv_hook=split
        )
        return finish(hook if split else None, lambda: sums)

    def close(self) -> None:
        self.context.share(None)
        self.buffer.destroy()


def finish(wait: Any, results: Any) -> Any:
    """The results, or for a call that has only sent, the function that receives them."""

    def receive() -> Any:
        wait()
        return results()

    return receive if wait else results()
