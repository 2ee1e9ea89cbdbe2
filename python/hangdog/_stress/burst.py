"""Runs one burst on an adapter. hangdog has filled the buffers, and checks them afterwards."""

from __future__ import annotations

import math
import os
import signal
import time
from collections import deque
from typing import Any, Callable

from .arrays import Array, NumpyArrays
from .context import Context, Experts

Json = dict[str, Any]
Shape = tuple[Any, ...]
# Linux maps this much of a file around a page that is read, but only the one page that is written.
FAULT_AROUND_BYTES = 64 << 10


class BadReturn(Exception):
    """An adapter's method returned something that is not of the shape or type it has to be."""


class Burst:
    def __init__(self, adapter: Any, arrays: NumpyArrays, context: Context, order: Json, pulse: memoryview) -> None:
        self.adapter, self.arrays, self.context, self.order, self.pulse = adapter, arrays, context, order, pulse
        self.times: list[list[tuple[Any, Any]]] = [[] for _ in order["rounds"]]
        self.counts: list[Any] = [0] * len(order["rounds"])
        self.paused = 0.0
        self.calls = 0
        # What the dispatch of this round has returned, which may be its own input.
        self.held: tuple[Any, ...] = ()
        # Copies of the library's own arrays are put off for as long as it says that they stay valid.
        self.copies: deque[tuple[int, Callable[[], None]]] = deque()
        self.lifetime = getattr(adapter, "outputs_valid_for", 0)

    def run(self, memory: memoryview) -> Json:
        arrays, rounds = self.arrays, self.order["rounds"]
        bytes(memory[::FAULT_AROUND_BYTES])
        self.arena = arrays.upload(memory)
        self.scratch = arrays.empty(self.order["scratch_bytes"])
        steps = [(self.experts if "experts" in plan else self.collective)(n, plan) for n, plan in enumerate(rounds)]
        for step in steps:
            step()
        self.pulse[0] |= 1
        self.synchronise()
        self.pulse[0] &= ~1 | arrays.is_queued
        self.make_copies(math.inf)
        arrays.download(self.arena, memory)
        seconds = [sum(arrays.seconds(*pair) for pair in pairs) for pairs in self.times]
        return {"seconds": seconds, "rows": [max(0, int(count)) for count in self.counts], "paused": self.paused}

    def synchronise(self) -> None:
        getattr(self.adapter, "synchronise", lambda: None)()
        self.arrays.synchronise()

    def part(self, span: Json) -> Array:
        return self.arena[span["start"] : span["end"]]

    def make_copies(self, before_call: float) -> None:
        while self.copies and self.copies[0][0] <= before_call:
            self.copies.popleft()[1]()

    def keep(self, copy: Callable[[], None]) -> None:
        self.copies.append((self.calls + self.lifetime, copy))
        self.make_copies(self.calls)

    def pause(self, seconds: float) -> None:
        start = time.perf_counter()
        self.arrays.pause(seconds)
        self.paused += time.perf_counter() - start

    def call(self, index: int, method: str, arguments: tuple[Any, ...], spent: list[Array]) -> Any:
        """One call, with all that comes before it and between its return and the copy of its result."""
        plan, arrays, is_combine = self.order["rounds"][index], self.arrays, method == "combine"
        delay = plan["delays"][is_combine] or {"point": None}
        self.pulse[0] = place = index << 2 | is_combine << 1
        if plan["action"] and not is_combine:
            self.inject(plan["action"])
        if self.order["synchronised"]:
            self.context.share(None)
        if delay["point"] == "before" or (delay["point"] == "inside" and arrays.is_queued):
            self.pause(delay["seconds"])
        stalls = delay["point"] == "inside" and not arrays.is_queued and signal.getitimer(signal.ITIMER_REAL)[0] == 0
        if stalls:
            handler = signal.signal(signal.SIGALRM, lambda *_: time.sleep(delay["seconds"]))
            signal.siginterrupt(signal.SIGALRM, False)
            signal.setitimer(signal.ITIMER_REAL, max(delay["after"], 1e-6))

        self.pulse[0], start = place | 1, arrays.now()
        result = getattr(self.adapter, method)(*arguments)
        self.times[index].append((start, arrays.now()))
        self.calls += 1

        if stalls:
            signal.setitimer(signal.ITIMER_REAL, 0)
            # A signal that is still on its way must not find the default action, which ends the process.
            signal.signal(signal.SIGALRM, handler if callable(handler) else lambda *_: None)
        if self.order["synchronised"]:
            self.synchronise()
            self.context.share(None)
        # Behind a device that is stuck, anything that is queued may block.
        self.pulse[0] = place | arrays.is_queued
        for part in spent:
            if not any(arrays.may_alias(output, part) for output in (result, *self.held)):
                arrays.fill(part, self.order["spent"])
        if delay["point"] == "after":
            self.pause(delay["seconds"])
        return result

    def inject(self, action: Json) -> None:
        if "signal" in action:
            os.kill(os.getpid(), action["signal"])
        else:
            time.sleep(action["seconds"])

    def checked(self, method: str, what: str, value: Any, dtype: Any, shape: Shape) -> Array:
        """`value`, if it has this type and shape. `None` in `shape` stands for any extent."""
        if not self.arrays.is_array(value):
            found = f"a {type(value).__name__}"
        elif (
            value.dtype != dtype
            or len(value.shape) != len(shape)
            or any(want not in (None, have) for have, want in zip(value.shape, shape))
        ):
            found = f"{value.dtype} {list(value.shape)}"
        else:
            return value
        wanted = ", ".join("rows" if extent is None else str(extent) for extent in shape)
        name = f"{type(self.adapter).__name__}.{method}"
        raise BadReturn(f"{name} returned {found} for {what}, not a {self.arrays.name} array of {dtype} [{wanted}]")

    def collective(self, index: int, plan: Json) -> Callable[[], None]:
        arrays, method, guard = self.arrays, plan["method"], self.order["guard_bytes"]
        source = self.part(plan["input"])
        kept = self.arena[plan["output"]["start"] - guard : plan["output"]["end"] + guard]
        # Through one reused buffer, a call that returns before its output is complete shows in the copy.
        reuses = len(self.scratch) > 0
        working = self.scratch[: len(kept)] if reuses else kept
        shape = (plan["runs"], -1) if method == "all_gather_tensor" else ()
        x, out = (arrays.view(part, plan["dtype"], *shape) for part in (source, working[guard:-guard]))
        arguments = (x, out, *plan["arguments"])
        fillers = [(edge, self.order["guard"]) for edge in (working[:guard], working[-guard:])]
        fillers.append((working[guard:-guard], self.order["poison"]))

        def step() -> None:
            if reuses:
                for part, byte in fillers:
                    arrays.fill(part, byte)
            result = self.call(index, method, arguments, [source])
            if reuses:
                arrays.copy(kept, working)
            if result is not None and result is not out:
                self.checked(method, "its result", result, out.dtype, tuple(out.shape))
            if result is None or arrays.address(result) == arrays.address(out):
                self.make_copies(self.calls)
            else:
                self.keep(lambda: arrays.assign(kept[guard:-guard], result))

        return step

    def experts(self, index: int, plan: Json) -> Callable[[], None]:
        arrays, shape = self.arrays, Experts(**plan["experts"])
        per_rank, tokens = shape.contract == "per-rank", plan["tokens"]
        scale_type, scale_count = (
            ("f32", shape.scales) if shape.scale_size == 4 else ("u8", shape.scales * shape.scale_size)
        )
        columns = [
            ("tokens", shape.dtype, shape.hidden),
            ("ids", "i32", shape.top_k),
            ("weights", "f32", shape.top_k),
            ("scales", scale_type, scale_count),
        ]

        def planes(spans: list[Json], rows: int) -> list[Array]:
            return [
                arrays.view(self.part(span), dtype, rows, width) if width else None
                for span, (_, dtype, width) in zip(spans, columns)
            ]

        inputs, kept = planes(plan["input_planes"], tokens), planes(plan["output_planes"], plan["capacity"])
        # A library's combine may take the routing again, so that outlasts the dispatch.
        sent_tokens, ids, weights, scales = map(self.part, plan["input_planes"])
        if not per_rank:
            kept[1], kept[2] = kept[1][:, :1], None

        def step() -> None:
            returned = self.call(index, "dispatch", (*inputs, shape), [sent_tokens, scales])
            if not isinstance(returned, (tuple, list)) or len(returned) != 5:
                raise BadReturn(
                    f"{type(self.adapter).__name__}.dispatch must return (tokens, ids, weights, scales, count)"
                )
            *received, count = returned
            rows = len(self.checked("dispatch", "tokens", received[0], kept[0].dtype, (None, shape.hidden)))
            for (name, _, width), value, target in zip(columns, received, kept):
                if target is not None:
                    self.checked(
                        "dispatch",
                        name,
                        value,
                        target.dtype,
                        (rows,) if name == "ids" and not per_rank else (rows, width),
                    )
            if not (hasattr(count, "__index__") and math.prod(getattr(count, "shape", ())) == 1):
                name = type(self.adapter).__name__
                raise BadReturn(f"{name}.dispatch returned a {type(count).__name__} for count, not one integer")

            def copy() -> None:
                self.counts[index], taken = count + 0, min(rows, plan["capacity"])
                for value, target in zip(received, kept):
                    if target is not None:
                        arrays.assign(target[:taken], value[:taken])

            self.keep(copy)
            outputs = run_experts(arrays, shape, self.context.rank, *received[:3])
            self.held = tuple(received)
            result = self.call(index, "combine", (outputs,), [arrays.view(outputs, "u8"), ids, weights])
            self.held = ()
            self.checked("combine", "its result", result, outputs.dtype, (tokens, shape.hidden))
            self.keep(lambda: arrays.assign(self.part(plan["combined"]), result))

        return step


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
