"""One round of dispatch, experts and combine, in whichever form the adapter returns its results."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from .arrays import Array, NumpyArrays
from .context import Experts
from .driven import BadReturn, Json

if TYPE_CHECKING:
    from .burst import Burst

PLANES = ("tokens", "ids", "weights", "scales")


class ExpertRound:
    """Nothing here reads a value on the host, so nothing waits for a device."""

    def __init__(self, burst: Burst, index: int) -> None:
        self.burst, self.index, self.arrays, self.driven = burst, index, burst.arrays, burst.driven
        self.plan = plan = burst.order["rounds"][index]
        self.shape = shape = Experts(**plan["experts"])
        self.per_rank, self.first_expert = shape.contract == "per-rank", burst.context.rank * shape.experts_per_rank
        scales = ("f32", shape.scales) if shape.scale_size == 4 else ("u8", shape.scales * shape.scale_size)
        self.columns = [(shape.dtype, shape.hidden), ("i32", shape.top_k), ("f32", shape.top_k), scales]
        self.inputs = self.planes(plan["input_planes"], plan["tokens"])
        self.kept = self.planes(plan["output_planes"], plan["capacity"])
        if not self.per_rank:
            self.kept[1], self.kept[2] = self.kept[1][:, :1], None
        burst.returns[index]["masks_ids"] = self.driven.trait("returned_ids") != "all"

    def planes(self, spans: list[Json], rows: int) -> list[Array]:
        return [
            self.arrays.view(self.burst.part(span), dtype, rows, width) if width else None
            for span, (dtype, width) in zip(spans, self.columns)
        ]

    def run(self) -> None:
        burst, arrays = self.burst, self.arrays
        sent_tokens, sent_ids, sent_weights, sent_scales = map(burst.part, self.plan["input_planes"])
        returned = burst.call(self.index, "dispatch", (*self.inputs, self.shape), [sent_tokens, sent_scales])
        if not isinstance(returned, (tuple, list)) or len(returned) != 5:
            raise BadReturn(f"{self.driven.name}.dispatch must return (tokens, ids, weights, scales, count)")
        is_padded = not self.per_rank and len(getattr(returned[0], "shape", ())) == 3
        (self.check_padded if is_padded else self.check_rows)(returned)
        read = self.read_padded if is_padded else self.read_rows
        burst.keep(lambda: self.keep_dispatched(*read(returned)))

        tokens, ids, weights, *_ = read(returned)
        outputs = run_experts(arrays, self.shape, burst.context.rank, tokens, ids, weights)
        arguments = [self.pad(outputs, returned) if is_padded else outputs]
        if self.per_rank and getattr(self.driven.adapter, "sums_weights", False):
            arguments.append(arrays.module.where(ids // self.shape.experts_per_rank == burst.context.rank, weights, 0))
        # A library's combine may take the routing again, so that has outlasted the dispatch.
        spent = [*(arrays.view(argument, "u8") for argument in arguments), sent_ids, sent_weights]
        burst.held = tuple(returned[:4])
        result = burst.call(self.index, "combine", tuple(arguments), spent)
        burst.held = ()
        self.keep_combined(result, outputs.dtype, has_weights=len(arguments) > 1)

    def checked(self, method: str, what: str, value: Any, dtype: Any, *shape: int | None) -> Array:
        return self.driven.checked(self.arrays, (method, what), value, dtype, shape)

    def check_rows(self, returned: Any) -> None:
        rows = len(self.checked("dispatch", "tokens", returned[0], self.kept[0].dtype, None, self.shape.hidden))
        for name, (_, width), value, target in zip(PLANES, self.columns, returned, self.kept):
            if target is not None:
                shape = (rows,) if name == "ids" and not self.per_rank else (rows, width)
                self.checked("dispatch", name, value, target.dtype, *shape)
        count = returned[4]
        if not (hasattr(count, "__index__") and math.prod(getattr(count, "shape", ())) == 1):
            raise BadReturn(f"{self.driven.name}.dispatch returned a {type(count).__name__} for count, not one integer")

    def check_padded(self, returned: Any) -> None:
        tokens, _, _, scales, counts = returned
        experts = self.shape.experts_per_rank
        self.checked("dispatch", "tokens", tokens, self.kept[0].dtype, experts, None, self.shape.hidden)
        if self.kept[3] is not None:
            self.checked("dispatch", "scales", scales, self.kept[3].dtype, experts, tokens.shape[1], self.columns[3][1])
        self.checked("dispatch", "counts", counts, self.arrays.dtype("i32"), experts)

    def read_rows(self, returned: Any) -> tuple[Array, ...]:
        tokens, ids, weights, scales, count = returned
        if self.driven.trait("returned_ids") == "local":
            ids = self.arrays.module.where(ids < 0, ids, ids + self.first_expert)
        return tokens, ids, weights, scales, count

    def places(self, returned: Any) -> tuple[Array, Array, Array]:
        """For each row that there is room to keep: its expert, its place among that expert's, and whether it exists."""
        counts, room = returned[4], returned[0].shape[1]
        rows, ends = self.arrays.count_up(self.plan["capacity"]), counts.cumsum(0)
        experts = (rows[:, None] >= ends).sum(1).clip(0, len(counts) - 1)
        return experts, (rows - (ends - counts)[experts]).clip(0, room - 1), rows < ends[-1]

    def read_padded(self, returned: Any) -> tuple[Array, ...]:
        """The rows that are in use, packed."""
        tokens, _, _, scales, counts = returned
        experts, places, _ = self.places(returned)
        # As integers, since torch cannot index fp8 everywhere.
        packed = tokens.view(self.arrays.dtype("u8"))[experts, places].view(tokens.dtype)
        ids = self.arrays.convert(experts + self.first_expert, "i32")
        return packed, ids, None, None if self.kept[3] is None else scales[experts, places], counts.sum()

    def pad(self, outputs: Array, returned: Any) -> Array:
        """Puts each output where its token came. The padding is poison, so a library that sends it is caught."""
        arrays, (count, room, hidden) = self.arrays, returned[0].shape
        experts, places, exists = self.places(returned)
        memory = arrays.empty((count * room + 1) * hidden * (4 if self.shape.combine_dtype == "f32" else 2))
        arrays.fill(memory, self.burst.order["poison"])
        rows = arrays.view(memory, self.shape.combine_dtype, -1, hidden)
        # Rows that do not exist all go to a spare one.
        rows[arrays.module.where(exists, experts * room + places, count * room)] = outputs
        return rows[:-1].reshape(count, room, hidden)

    def keep_dispatched(self, *received: Array) -> None:
        self.burst.counts[self.index], taken = received[4] + 0, min(len(received[0]), self.plan["capacity"])
        for value, target in zip(received, self.kept):
            if target is not None:
                self.arrays.assign(target[:taken], value[:taken])

    def keep_combined(self, result: Any, dtype: Any, has_weights: bool) -> None:
        burst, tokens, weights = self.burst, self.plan["tokens"], None
        if has_weights:
            if not isinstance(result, (tuple, list)) or len(result) != 2:
                raise BadReturn(f"{self.driven.name}.combine must return (rows, weights), since it has sums_weights")
            result, weights = result
        self.checked("combine", "its result", result, dtype, tokens, self.shape.hidden)
        burst.keep(lambda: self.arrays.assign(burst.part(self.plan["combined"]), result))
        if weights is not None:
            self.checked("combine", "weights", weights, self.arrays.dtype("f32"), tokens, self.shape.top_k)
            burst.returns[self.index]["sums_weights"] = True
            burst.keep(lambda: self.arrays.assign(burst.part(self.plan["summed_weights"]), weights))


def run_experts(arrays: NumpyArrays, shape: Experts, rank: int, tokens: Array, ids: Array, weights: Array) -> Array:
    """The experts of `payload/tokens.rs`: a sign and a power of four from each element, times a factor."""
    factors = 1 + (ids % shape.experts_per_rank + rank) % 2
    if shape.contract == "per-rank":
        factors = (arrays.module.where(ids // shape.experts_per_rank == rank, weights, 0) * factors).sum(1)
    if shape.combine_dtype == "f32":
        units = (arrays.view(tokens, "i32") & -0x7D000000) + 0x3F800000
    elif tokens.element_size() == 2:
        units = (arrays.view(tokens, "i16") & -0x7D00) + 0x3F80
    else:
        units = (arrays.convert(arrays.view(tokens, "u8"), "i16") << 8 & -0x7D00) + 0x3F80
    outputs = arrays.view(units, shape.combine_dtype, *tokens.shape)
    outputs *= arrays.convert(factors, shape.combine_dtype)[:, None]
    return outputs
