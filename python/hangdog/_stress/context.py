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
