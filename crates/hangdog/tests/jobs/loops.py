"""Loops whose state lies in each kind of place that an interpreter has, for any Python from 3.7 on.

With the argument `ends`, each changes that state and so ends by itself. With `stuck`, all but the changes run for ever.
"""

import collections
import logging
import sys
import threading
import time

LAPS = 40
STEP = int(sys.argv[1] == "ends")
log = logging.getLogger("loops")


class Plain:
    def __init__(self):
        self.__left = LAPS

    def __bool__(self):
        self.__left -= STEP
        return self.__left > 0


class Slotted:
    __slots__ = ("left",)


def countdown():
    left = 10**20 + LAPS
    while left > 10**20:
        left -= STEP
        yield True


def make_step(kind):
    """A function that says whether to go on."""
    slotted, ticks, text = Slotted(), countdown(), [""]
    slotted.left = LAPS
    plain, pending, seen = Plain(), collections.deque(range(LAPS)), set()

    def in_slots():
        slotted.left -= STEP
        return slotted.left

    def in_containers():
        if STEP:
            seen.add(pending.popleft())
        return pending

    def in_text():
        text[0] += "é" * STEP
        return len(text[0]) < LAPS

    steps = {"instance": lambda: plain, "generator": lambda: next(ticks, False)}
    return dict(steps, slots=in_slots, containers=in_containers, text=in_text)[kind]


def go_round(step):
    began = time.monotonic()
    while step():
        log.info("waiting for %.1f s", time.monotonic() - began)
        time.sleep(0.1)


def in_an_iterator():
    is_done = False
    while not is_done:
        for _ in [None] * (LAPS if STEP else 2):
            time.sleep(0.1)
        is_done = bool(STEP)


def main():
    """One after another would be slow, and side by side each would acquit the rest, so `ends` takes one kind."""
    kinds = sys.argv[2:] or ["instance", "slots", "containers", "text", "generator", "iterator"]
    for kind in kinds:
        job = (in_an_iterator, ()) if kind == "iterator" else (go_round, (make_step(kind),))
        threading.Thread(target=job[0], args=job[1]).start()


main()
