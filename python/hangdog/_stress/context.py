"""What an adapter is told."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable


@dataclass(frozen=True)
class Experts:
    """The shape of a dispatch and its combine. Expert `e` lives on rank `e // experts_per_rank`."""

    contract: str
    dtype: str
    max_tokens: int
    hidden: int
    experts_per_rank: int
    top_k: int
    scales: int
    scale_size: int
    rows_per_pair: int
    """The most rows that one rank sends to another."""
    combine_dtype: str
    absent_ids: bool = False
    """Whether any of a token's choices may be -1, which is no expert."""


@dataclass(frozen=True)
class Shard:
    """One rank's part of a tensor that is gathered along `dim`."""

    shape: tuple[int, ...]
    dim: int
    is_tiled: bool


@dataclass(frozen=True, eq=False)
class Case:
    """One row of the run. There is one object for each, so it can be a key."""

    method: str
    dtype: str
    size: int
    """The bytes that one rank contributes."""
    group: int
    """How many consecutive ranks take part in one operation."""
    options: dict[str, Any]
    """A value for each of the adapter's `plan_options`."""
    shape: Experts | None
    shard: Shard | None


@dataclass(frozen=True)
class Context:
    """The argument of an adapter's constructor."""

    rank: int
    ranks: int
    local_rank: int
    local_ranks: int
    address: str
    """The address of this host that other ranks can reach; loopback if all are here."""
    device: Any
    shapes: tuple[Experts, ...]
    """Every shape that `dispatch` may be called with."""
    share: Callable[[Any], list[Any]]
    """Gathers one JSON value from every rank, not through the library. It is a barrier too."""
    cases: tuple[Case, ...] = ()
    """Every case of the plan, those that will be skipped included."""

    def process_group(self, backend: str | None = None) -> Any:
        """torch.distributed's group of all ranks, made at the first call: on NCCL for a GPU, and otherwise on gloo."""
        from .process_group import join

        return join(self, backend)
