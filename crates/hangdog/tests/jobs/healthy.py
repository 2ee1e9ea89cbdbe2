"""Jobs that look stuck in one way or another, and all end by themselves."""

import asyncio
import concurrent.futures
import json
import multiprocessing
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time

from device import Device

SECONDS = 4


def in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def computes_on_one_line():
    end = time.monotonic() + SECONDS
    any(time.monotonic() > end for _ in iter(int, 1))


def computes_in_one_call():
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        sum(range(50_000_000))


def paces_itself():
    for _ in range(SECONDS * 10):
        time.sleep(0.1)


def says_that_it_waits():
    left = SECONDS * 5
    while left:
        print("still waiting")
        time.sleep(0.2)
        left -= 1


def polls_a_device():
    device = Device(SECONDS)
    while not device.is_idle():
        time.sleep(0.05)


def waits_out_a_timeout():
    threading.Event().wait(SECONDS)


def waits_for_a_timer():
    rung = threading.Event()
    threading.Timer(SECONDS, rung.set).start()
    rung.wait()


def polls_seldom():
    rung = threading.Event()
    threading.Timer(0.4, rung.set).start()
    while not rung.is_set():
        time.sleep(SECONDS)


def waits_for_a_pool():
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        pool.submit(time.sleep, SECONDS).result()


def waits_for_a_process_pool():
    with multiprocessing.Pool(2) as pool:
        pool.map(time.sleep, [SECONDS, 0])


def produce(batches):
    while True:
        time.sleep(SECONDS / 2)
        batches.put(1)


def waits_for_a_slow_producer():
    batches = queue.Queue()
    in_background(produce, batches)
    assert batches.get() + batches.get() == 2


def take_samples(samples):
    while True:
        time.sleep(0.1)
        samples.append(1)


def polls_a_growing_list():
    samples = []
    in_background(take_samples, samples)
    while len(samples) < SECONDS * 10:
        time.sleep(0.05)


def save_now_and_then(checkpoint, stop):
    while not stop.wait(SECONDS):
        with open(checkpoint, "w") as file:
            json.dump({}, file)


def polls_for_its_own_checkpoint():
    in_background(save_now_and_then, "checkpoint", threading.Event())
    while not os.path.exists("checkpoint"):
        time.sleep(0.1)


def await_turn(turn, mine):
    while turn.value % 2 != mine:
        time.sleep(0.02)


def take_turns(turn, mine):
    for _ in range(SECONDS * 40):
        await_turn(turn, mine)
        turn.value += 1


def polls_in_lockstep():
    turn = multiprocessing.RawValue("i")
    multiprocessing.Process(target=take_turns, args=(turn, 1)).start()
    take_turns(turn, 0)


async def tick():
    for _ in range(SECONDS * 5):
        await asyncio.sleep(0.2)


def runs_an_event_loop():
    asyncio.run(tick())


def waits_for_a_child():
    subprocess.run(["sleep", str(SECONDS)], check=True, timeout=600)


def continues_its_child_at_an_alarm():
    child = subprocess.Popen(["sleep", "0.5"])
    signal.signal(signal.SIGALRM, lambda *_: child.send_signal(signal.SIGCONT))
    child.send_signal(signal.SIGSTOP)
    signal.alarm(SECONDS)
    child.wait()


def downloads_slowly():
    with socket.create_connection(("127.0.0.1", int(sys.argv[2])), timeout=600) as server:
        while server.recv(1):
            pass


if __name__ == "__main__":
    globals()[sys.argv[1]]()
