"""Healthy Python that looks like a poll, a retry, a heartbeat or a deadlock. The argument chooses which."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import multiprocessing
import os
import queue
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import pacing

SECONDS = 7
LAPS, LAP = 35, 0.2
JOBS: dict[str, Callable[[], None]] = {}


def job(function: Callable[[], None]) -> Callable[[], None]:
    JOBS[function.__name__] = function
    return function


def in_background(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, daemon=True)
    thread.start()
    return thread


@job
def deadline_in_a_package() -> None:
    deadline = pacing.Deadline(SECONDS)
    while not deadline.has_passed:
        time.sleep(LAP)


@job
def rate_limiter() -> None:
    bucket = pacing.Bucket(SECONDS)
    while not bucket.acquire():
        time.sleep(LAP)


def wait_until(check: Callable[[], bool]) -> None:
    while not check():
        time.sleep(LAP)


@job
def predicate_on_the_clock() -> None:
    end = time.time() + SECONDS
    wait_until(lambda: time.time() > end)


class Countdown:
    laps_to_go = LAPS

    @property
    def is_over(self) -> bool:
        self.laps_to_go -= 1
        return self.laps_to_go < 0


@job
def property_that_counts() -> None:
    countdown = Countdown()
    while not countdown.is_over:
        time.sleep(LAP)


@job
def fills_a_dictionary() -> None:
    table: dict[int, bool] = {}
    while len(table) < LAPS:
        table[len(table)] = True
        time.sleep(LAP)


@job
def one_long_lap() -> None:
    rows, is_done = ["row"] * LAPS, False
    while not is_done:
        for row in rows:
            print(row)
            time.sleep(LAP)
        is_done = True


@job
def walks_numbered_files() -> None:
    for number in range(LAPS):
        Path(f"part-{number}").touch()
    number = 0
    while os.path.exists(f"part-{number}"):
        time.sleep(LAP)
        number += 1


@job
def fills_the_file_that_it_reads() -> None:
    with open("journal", "w", buffering=1) as journal:
        while len(Path("journal").read_text()) < LAPS:
            journal.write("\n")
            time.sleep(LAP)


@job
def leaves_by_an_exception() -> None:
    began = time.time()
    with contextlib.suppress(StopIteration):
        while True:
            time.sleep(LAP)
            if (time.time() - began) * 1000 > 7000:
                raise StopIteration


@job
def feeds_a_child() -> None:
    child = subprocess.Popen(["head", "-n", str(LAPS)], stdin=subprocess.PIPE, bufsize=0)
    assert child.stdin
    with contextlib.suppress(BrokenPipeError):
        while child.poll() is None:
            child.stdin.write(b"line\n")
            time.sleep(LAP)


@job
def hangs_up_in_time() -> None:
    ours, theirs = socket.socketpair()
    child, began = subprocess.Popen(["cat"], stdin=theirs.fileno()), time.time()
    while child.poll() is None:
        time.sleep(LAP)
        if time.time() - began > SECONDS:
            ours.close()


class Repeater(threading.Thread):
    def __init__(self, action: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self.action, self.stopping = action, threading.Event()

    def run(self) -> None:
        while not self.stopping.wait(LAP):
            self.action()


@job
def repeating_timer() -> None:
    ticks, enough = [], threading.Event()

    def on_tick() -> None:
        ticks.append(1)
        if len(ticks) == LAPS:
            enough.set()

    Repeater(on_tick).start()
    enough.wait()


class Simulation:
    def __init__(self) -> None:
        self.running, self.todo, self.over = True, list(range(LAPS)), threading.Event()

    def conclude(self) -> None:
        self.running = False

    def consume(self) -> None:
        try:
            self.todo.pop()
        except IndexError:
            self.conclude()

    def advance(self) -> None:
        self.consume()

    def play(self) -> None:
        while self.running:
            self.advance()
            time.sleep(LAP)
        self.over.set()


@job
def worker_stops_itself() -> None:
    simulation = Simulation()
    in_background(simulation.play)
    simulation.over.wait()


@job
def worker_runs_dry() -> None:
    inputs = iter(range(LAPS))

    def drain() -> None:
        while True:
            print(next(inputs))
            time.sleep(LAP)

    assert concurrent.futures.ThreadPoolExecutor().submit(drain).exception()


@job
def worker_leaves_a_marker() -> None:
    def mark() -> None:
        laps = 0
        while True:
            time.sleep(LAP)
            laps += 1
            if laps == LAPS:
                Path("marker").touch()

    in_background(mark)
    while not os.path.exists("marker"):
        time.sleep(LAP)


@job
def worker_fills_a_folder() -> None:
    def export() -> None:
        while True:
            Path(str(time.time())).write_text("exported")
            time.sleep(LAP)

    in_background(export)
    while len(os.listdir()) < LAPS:
        time.sleep(LAP)


@job
def consumer_is_told_to_stop() -> None:
    orders: queue.Queue[int] = queue.Queue()
    stop = threading.Event()

    def serve() -> None:
        while not stop.is_set():
            try:
                print(orders.get(timeout=SECONDS))
            except queue.Empty:
                continue

    thread = in_background(serve)
    time.sleep(LAP)
    stop.set()
    thread.join()


@job
def monitor_is_told_to_stop() -> None:
    stop = threading.Event()

    def monitor() -> None:
        while not stop.is_set():
            time.sleep(SECONDS)

    threading.Thread(target=monitor).start()
    time.sleep(LAP)
    stop.set()


@job
def waits_for_silence() -> None:
    line, _ = os.pipe()
    while True:
        heard = select.select([line], [], [], SECONDS)[0]
        if len(heard) == 0:
            break


@job
def backs_out_of_a_deadlock() -> None:
    first, second, together = threading.Lock(), threading.Lock(), threading.Barrier(2)

    def politely() -> None:
        with second:
            together.wait()
            first.acquire(timeout=SECONDS)

    in_background(politely)
    with first:
        together.wait()
        with second:
            pass


def survive(rank: int, inbox: socket.socket, outbox: socket.socket) -> None:
    def make_up_for_it() -> None:
        time.sleep(SECONDS)
        outbox.send(b".")

    os.environ.update(RANK=str(rank), WORLD_SIZE="3")
    if rank == 0:
        in_background(make_up_for_it)
    inbox.recv(1)
    outbox.send(b".")


@job
def gets_over_a_failed_rank() -> None:
    failing = subprocess.Popen(["sh", "-c", "sleep 0.5; exit 1"], env=dict(os.environ, RANK="2", WORLD_SIZE="3"))
    ends, forks = socket.socketpair(), multiprocessing.get_context("fork")
    ranks = [forks.Process(target=survive, args=(rank, ends[rank], ends[rank])) for rank in (0, 1)]
    for rank in ranks:
        rank.start()
    failing.wait()
    for rank in ranks:
        rank.join()


@job
def throttled_tasks() -> None:
    async def fetch(permits: asyncio.Semaphore) -> None:
        async with permits:
            await asyncio.sleep(1)

    async def fetch_all() -> None:
        permits = asyncio.Semaphore(2)
        await asyncio.wait_for(asyncio.gather(*(fetch(permits) for _ in range(2 * SECONDS))), 600)

    asyncio.run(fetch_all())


@job
def managed_queue() -> None:
    with multiprocessing.get_context("spawn").Manager() as manager:
        results = manager.Queue()
        threading.Timer(SECONDS, results.put, [1]).start()
        results.get()


if __name__ == "__main__":
    if sys.argv[1:]:
        JOBS[sys.argv[1]]()
    else:
        print(*JOBS)
