"""torch.distributed as an adapter. Nothing here waits for the device."""

from __future__ import annotations

import os
import re
from typing import Any

import torch

from .arrays import Array, CannotStart, NumpyArrays
from .context import Case, Context, Experts
from .nccl import Nccl
from .process_group import NO_TIMEOUT, dist

# Newer releases of torch have renamed these.
ALL_GATHER = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
REDUCE_SCATTER = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
UNSUPPORTED = re.compile(
    r"not (yet )?(support|implement)|unsupported|invalid scalar type|no backend type|unconvertible|support begins",
    re.IGNORECASE,
)
# This is all that some releases pass on when NCCL refuses to sum fp8 on an older GPU.
INVALID_ARGUMENT = re.compile(r"invalid ?argument", re.IGNORECASE)
FP8 = ("e4m3fn", "e4m3fnuz", "e5m2")


class TorchAdapter:
    arrays = "torch"
    contract = ("per-rank", "per-expert")

    def __init__(self, context: Context, arrays: NumpyArrays, backend: str) -> None:
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(1)
        if backend == "nccl" and arrays.device.type != "cuda":
            raise CannotStart(f"NCCL needs a GPU, and --device is {arrays.device}")
        self.rank, self.ranks, self.tools, self.backend = context.rank, context.ranks, arrays, backend
        self.nccl = Nccl(context) if backend == "nccl" else None
        self.groups: dict[int, Any] = {self.ranks: None}
        self.verdicts: dict[tuple[str, str], str | None] = {}
        context.process_group(backend)

    @property
    def version(self) -> str:
        """Read on every rank, after each operation has been tried."""
        self.tools.synchronise()
        return f"torch {torch.__version__} on {self.nccl.describe() if self.nccl else self.tools.device.type}"

    def prepare(self, case: Case) -> None:
        """Making a group blocks on all its members, and so does its first use. Neither may fall inside a burst."""
        if case.group not in self.groups:
            self.groups[case.group] = dist.new_subgroups(case.group, timeout=NO_TIMEOUT)[0]
            self.all_gather(self.tools.empty(8), self.tools.empty(8 * case.group), self.groups[case.group])

    def lacks(self, method: str, dtype: str) -> str | None:
        """torch publishes no list of what a back end can do, so each operation is tried once."""
        method, dtype = {"dispatch": ("all_to_all", "u8"), "all_gather_tensor": ("all_gather", dtype)}.get(
            method, (method, dtype)
        )
        if (method, dtype) not in self.verdicts:
            self.verdicts[method, dtype] = self.try_once(method, dtype)
        return self.verdicts[method, dtype]

    def try_once(self, method: str, dtype: str) -> str | None:
        if method == "send_recv" and self.ranks == 1:
            return "torch cannot send from a rank to itself"
        if method == "send_recv" and self.backend == "gloo" and self.tools.device.type != "cpu":
            return "gloo sends only from host memory"
        out_blocks = {"all_gather": self.ranks**2, "reduce_scatter": 1}.get(method, self.ranks)
        x, out = (self.tools.view(self.tools.empty(8 * blocks).zero_(), dtype) for blocks in (self.ranks, out_blocks))
        extra = {"broadcast": (0,), "send_recv": ((self.rank + 1) % self.ranks, (self.rank - 1) % self.ranks)}
        try:
            getattr(self, method)(x, out, *extra.get(method, ()))
        except (RuntimeError, TypeError, ValueError) as error:
            if not (UNSUPPORTED.search(str(error)) or (dtype in FP8 and INVALID_ARGUMENT.search(str(error)))):
                raise
            return f"{self.backend} has no {method.replace('_', '-')} of {dtype}"
        return None

    def all_gather(self, x: Array, out: Array, group: Any = None) -> None:
        ALL_GATHER(out, x, group)

    def all_gather_tensor(self, x: Array, out: Array, group: int) -> None:
        shards = out.reshape(-1).clone()
        self.all_gather(x.reshape(-1), shards, self.groups[group])
        self.tools.assign(self.tools.view(out, "u8"), self.tools.view(shards, "u8", group, len(x), -1).transpose(0, 1))

    def all_reduce(self, x: Array, out: Array) -> None:
        dist.all_reduce(out.copy_(x))

    def reduce_scatter(self, x: Array, out: Array) -> None:
        REDUCE_SCATTER(out, x)

    def all_to_all(self, x: Array, out: Array) -> None:
        dist.all_to_all_single(out, x)

    def broadcast(self, x: Array, out: Array, root: int) -> None:
        dist.broadcast(out.copy_(x) if root == self.rank else out, root)

    def send_recv(self, x: Array, out: Array, target: int, source: int) -> None:
        for work in dist.batch_isend_irecv([dist.P2POp(dist.irecv, out, source), dist.P2POp(dist.isend, x, target)]):
            work.wait()

    def swap(self, blocks: Array) -> Array:
        received = torch.empty_like(blocks)
        self.all_to_all(self.tools.view(blocks, "u8"), self.tools.view(received, "u8"))
        return received

    def dispatch(self, tokens: Array, ids: Array, weights: Array, scales: Array, shape: Experts) -> tuple[Array, ...]:
        """Every pair of ranks swaps a full-sized block, since exact sizes would have to come back to the host."""
        tools, count, capacity, per_rank = self.tools, len(tokens), shape.rows_per_pair, shape.contract == "per-rank"
        chosen = ids // shape.experts_per_rank == torch.arange(self.ranks, device=ids.device)[:, None, None]
        chosen = torch.nn.functional.pad(chosen.any(2) if per_rank else chosen.flatten(1), (0, capacity))
        order = torch.argsort(chosen.to(torch.int8), dim=1, descending=True, stable=True)[:, :capacity]
        # Unused places stand for one extra row of zeros.
        picks = torch.where(chosen.gather(1, order), order, count if per_rank else count * shape.top_k).flatten()
        self.sent_tokens = picks if per_rank else picks // shape.top_k

        def rows_of(plane: Array, rows: Array) -> Array:
            padded = torch.nn.functional.pad(
                tools.view(plane, "u8", len(plane), plane.shape[1] * plane.element_size()), (0, 0, 0, 1)
            )
            return padded[rows]

        arrivals = self.swap(chosen.sum(1))
        is_used = torch.arange(capacity, device=ids.device) < arrivals[:, None]
        self.places = torch.argsort(is_used.flatten().to(torch.int8), descending=True, stable=True)

        def deliver(plane: Array, rows: Array) -> Array:
            return None if plane is None else self.swap(rows_of(plane, rows))[self.places].view(plane.dtype)

        self.token_count, self.weights = (
            count,
            None if per_rank else rows_of(weights.reshape(-1, 1), picks).view(torch.float32),
        )
        labels = (
            (deliver(ids, picks), deliver(weights, picks))
            if per_rank
            else (deliver(ids.reshape(-1, 1), picks)[:, 0], None)
        )
        return deliver(tokens, self.sent_tokens), *labels, deliver(scales, self.sent_tokens), arrivals.sum()

    def combine(self, rows: Array) -> Array:
        blocks = torch.empty_like(rows)
        blocks[self.places] = rows
        returned = self.swap(blocks)
        if self.weights is not None:
            returned *= self.weights.to(rows.dtype)
        return rows.new_zeros(self.token_count + 1, rows.shape[1]).index_add_(0, self.sent_tokens, returned)[:-1]
