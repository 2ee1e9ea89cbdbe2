"""mori's dispatch and combine. It stands alone, so a copy runs as `--backend python:FILE.py:Mori`."""

from __future__ import annotations

import os
from typing import Any, ClassVar

import mori
import torch

KERNELS = ("IntraNode", "IntraNodeLL", "InterNode", "InterNodeV1", "InterNodeV1LL", "AsyncLL")
# The fp8 type that each generation of GPU does not have.
ABSENT_TYPES = {"gfx942": "e4m3fn", "gfx950": "e4m3fnuz"}
TYPES = {"f32": "float32", "bf16": "bfloat16", "e4m3fn": "float8_e4m3fn", "e4m3fnuz": "float8_e4m3fnuz"}


class Mori:
    arrays = "torch"
    dtypes = tuple(TYPES)
    contract = "per-rank"
    sums_weights = True
    # Results are views of the op's own buffers, which peers write to once this rank has made its next call.
    outputs_valid_for = 0
    plan_options: ClassVar = {"kernel": KERNELS, "blocks": 80, "warps": 8, "rdma-blocks": 0, "zero-copy": False}
    version = f"mori {getattr(mori, '__version__', '')}".strip()

    def __init__(self, context: Any) -> None:
        self.context, self.ops = context, dict[Any, Any]()
        # Every case keeps an op of its own, with several buffers that can each hold all ranks' tokens.
        heap = sum(16 * context.ranks * shape.max_tokens * shape.hidden for shape in context.shapes)
        os.environ.setdefault("MORI_SHMEM_HEAP_SIZE", f"{4 + (heap >> 30)}G")
        unique_id = context.share(mori.shmem.shmem_get_unique_id().hex() if context.rank == 0 else None)[0]
        flags = mori.shmem.MORI_SHMEM_INIT_WITH_UNIQUEID
        mori.shmem.shmem_init_attr(flags, context.rank, context.ranks, bytes.fromhex(unique_id))

    def lacks(self, method: str, dtype: str, case: Any) -> str | None:
        context, shape, kernel = self.context, case.shape, case.options["kernel"]
        gpu = torch.cuda.get_device_properties(context.device).gcnArchName if context.device.type == "cuda" else ""
        if ABSENT_TYPES.get(gpu.split(":")[0]) == dtype:
            return f"this GPU has no {dtype}"
        if context.local_ranks & (context.local_ranks - 1) or context.ranks % context.local_ranks:
            return "mori needs the same power of two of ranks on each host"
        if kernel.startswith("IntraNode") and context.local_ranks < context.ranks:
            return f"{kernel} is for one host: choose another with --option kernel=NAME"
        if case.options["zero-copy"] and not kernel.startswith("IntraNode"):
            return f"{kernel} has no zero-copy combine"
        if shape.absent_ids and kernel == "InterNode":
            return "InterNode takes no absent ids"
        return None if shape.scale_size in (1, 4) else "mori's scales have 1 or 4 bytes"

    def prepare(self, case: Any) -> None:
        shape, options = case.shape, case.options
        usual_rdma_blocks = options["blocks"] // 2 if options["kernel"].startswith("InterNodeV1") else 0
        config = mori.ops.EpDispatchCombineConfig(
            data_type=getattr(torch, TYPES[shape.dtype]),
            rank=self.context.rank,
            world_size=self.context.ranks,
            hidden_dim=shape.hidden,
            scale_dim=shape.scales,
            scale_type_size=shape.scale_size,
            max_token_type_size=4 if shape.combine_dtype == "f32" else 2,
            max_num_inp_token_per_rank=shape.max_tokens,
            num_experts_per_rank=shape.experts_per_rank,
            num_experts_per_token=shape.top_k,
            warp_num_per_block=options["warps"],
            block_num=options["blocks"],
            use_external_inp_buf=not options["zero-copy"],
            kernel_type=getattr(mori.ops.EpDispatchCombineKernelType, options["kernel"]),
            gpu_per_node=self.context.local_ranks,
            rdma_block_num=options["rdma-blocks"] or usual_rdma_blocks,
        )
        self.ops[case] = mori.ops.EpDispatchCombineOp(config)
        # No rank may send before every rank has its buffers.
        self.context.share(None)

    def dispatch(self, tokens: Any, ids: Any, weights: Any, scales: Any, shape: Any, case: Any) -> Any:
        op, is_split, self.sent_ids = self.ops[case], case.options["kernel"] == "AsyncLL", ids
        send = op.dispatch_send if is_split else op.dispatch
        rows, row_weights, row_scales, row_ids, count = send(tokens, weights, scales, ids)

        def receive() -> Any:
            if is_split:
                op.dispatch_recv()
            return rows, row_ids, row_weights, row_scales, count

        return receive if is_split else receive()

    def combine(self, rows: Any, weights: Any, case: Any) -> Any:
        op, count = self.ops[case], len(self.sent_ids)
        if case.options["zero-copy"]:
            rows = op.get_registered_combine_input_buffer(rows.dtype).copy_(rows)
        if case.options["kernel"] != "AsyncLL":
            sums, summed_weights = op.combine(rows, weights, self.sent_ids)
            return sums[:count], summed_weights[:count]
        sums, _ = op.combine_send(rows, None, self.sent_ids)

        def receive() -> Any:
            op.combine_recv()
            return sums[:count], None

        return receive

    def close(self) -> None:
        self.context.share(None)
        self.ops.clear()
        mori.shmem.shmem_finalize()
