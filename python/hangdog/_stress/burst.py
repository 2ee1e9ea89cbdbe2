"""Runs one burst on an adapter. hangdog has filled the buffers, and checks them afterwards."""

from __future__ import annotations

import math
import os
import signal
import time
from collections import deque
from typing import Any, Callable

from .arrays import Array, NumpyArrays
from .context import Context
from .driven import Driven, Json
from .experts import ExpertRound

# Linux maps this much of a file around a page that is read, but only the one page that is written.
FAULT_AROUND_BYTES = 64 << 10


class Burst:
    def __init__(self, driven: Driven, arrays: NumpyArrays, context: Context, order: Json, pulse: memoryview) -> None:
        self.driven, self.arrays, self.context, self.order, self.pulse = driven, arrays, context, order, pulse
        self.times: list[list[tuple[Any, Any]]] = [[] for _ in order["rounds"]]
        self.counts: list[Any] = [0] * len(order["rounds"])
        self.returns = [{"masks_ids": False, "sums_weights": False} for _ in order["rounds"]]
        self.paused = 0.0
        self.calls = 0
        # What the dispatch of this round has returned, which may be its own input.
        self.held: tuple[Any, ...] = ()
        # Copies of the library's own arrays are put off for as long as it says that they stay valid.
        self.copies: deque[tuple[int, Callable[[], None]]] = deque()
        self.lifetime = getattr(driven.adapter, "outputs_valid_for", 0)

    def run(self, memory: memoryview) -> Json:
        arrays, rounds = self.arrays, self.order["rounds"]
        bytes(memory[::FAULT_AROUND_BYTES])
        self.arena = arrays.upload(memory)
        self.scratch = arrays.empty(self.order["scratch_bytes"])
        steps = [
            ExpertRound(self, n).run if "experts" in plan else self.collective(n, plan) for n, plan in enumerate(rounds)
        ]
        for step in steps:
            step()
        self.pulse[0] |= 1
        self.synchronise()
        self.pulse[0] &= ~1 | arrays.is_queued
        self.make_copies(math.inf)
        arrays.download(self.arena, memory)
        return self.report([sum(arrays.seconds(*pair) for pair in pairs) for pairs in self.times])

    def report(self, seconds: list[float]) -> Json:
        rows = [max(0, int(count)) for count in self.counts]
        return {"seconds": seconds, "rows": rows, "returns": self.returns, "paused": self.paused}

    def synchronise(self) -> None:
        getattr(self.driven.adapter, "synchronise", lambda: None)()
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
        self.paused += seconds if self.arrays.is_queued else time.perf_counter() - start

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

        function = self.driven.method(method, self.driven.cases[plan["case"]])
        self.pulse[0], start = place | 1, arrays.now()
        result = function(*arguments)
        if callable(result):
            # It has only sent. A rank that is late to receive gives its peers time to overwrite what has arrived.
            if delay["point"] == "after":
                self.pause(delay["seconds"])
            result = result()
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
                self.driven.checked(arrays, (method, "its result"), result, out.dtype, out.shape)
            if result is None or arrays.address(result) == arrays.address(out):
                self.make_copies(self.calls)
            else:
                self.keep(lambda: arrays.assign(kept[guard:-guard], result))

        return step
