"""All that hangdog needs to drive the library: `hangdog stress --backend python:adapter:Original`."""

from __future__ import annotations

from typing import Any

from library import Array, ExpertParallel


class Original:
    dtypes = ("f32",)
    contract = "per-rank"
    shares_buffer = True

    def __init__(self, context: Any) -> None:
        self.context, self.libraries = context, dict[Any, ExpertParallel]()

    def dispatch(self, tokens: Array, ids: Array, weights: Array, scales: None, shape: Any) -> tuple[Any, ...]:
        if shape not in self.libraries:
            context, sizes = self.context, (shape.max_tokens, shape.hidden, shape.top_k)
            self.libraries[shape] = ExpertParallel(
                context.rank, context.ranks, sizes, shape.experts_per_rank, context.share, self.shares_buffer
            )
        self.library = self.libraries[shape]
        tokens, ids, weights = self.library.dispatch(tokens, ids, weights)
        return tokens, ids, weights, None, len(tokens)

    def combine(self, rows: Array) -> Array:
        return self.library.combine(rows)


class Repaired(Original):
    shares_buffer = False


class Raising(Repaired):
    """One rank gives up in its fifth round, and leaves the others waiting for it."""

    rounds = 0

    def combine(self, rows: Array) -> Array:
        self.rounds += 1
        if self.context.rank == 2 and self.rounds == 5:
            raise ValueError("more tokens than the buffer holds")
        return super().combine(rows)
