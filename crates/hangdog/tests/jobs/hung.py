"""Jobs that never end. The function to blame is called `guilty` unless all share the blame."""

import asyncio
import concurrent.futures
import contextlib
import ctypes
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

RANK = int(os.environ.get("RANK", "0"))


def in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def guilty(*_):
    threading.Event().wait()


def dump_statistics():
    while True:
        with open("statistics.json", "w") as file:
            json.dump({"time": time.time()}, file)
        time.sleep(0.3)


def monitor(stop):
    while not stop.wait(10):
        print("progress bar redrawn")


def beat_by_timer():
    print("alive")
    threading.Timer(0.3, beat_by_timer).start()


def among_housekeeping():
    beat_by_timer()
    in_background(dump_statistics)
    in_background(monitor, threading.Event())
    in_background(queue.Queue().get)
    in_background(threading.Event().wait, 600)
    in_background(time.sleep, 3600)
    guilty()


def transfer(source, target, together):
    with source:
        together.wait()
        with target:
            pass


def read_only(lock, together):
    together.wait()
    with lock:
        pass


def lock_cycle():
    first, second, together = threading.Lock(), threading.RLock(), threading.Barrier(3)
    in_background(transfer, first, second, together)
    in_background(transfer, second, first, together)
    in_background(read_only, first, together).join()


def hold(lock, together):
    with lock:
        together.wait()
        guilty()


def holder_is_stuck():
    lock, together = threading.Lock(), threading.Barrier(2)
    in_background(hold, lock, together)
    read_only(lock, together)


def spins():
    state = {"ready": False}
    while not state["ready"]:
        pass


def retries():
    results = queue.Queue()
    while True:
        with contextlib.suppress(queue.Empty):
            return results.get(timeout=0.2)
        print("no result yet")


def polls_with_a_deadline():
    tries, give_up = 0, time.time() + 1800
    while not os.path.exists("ready"):
        tries += 1
        if time.time() > give_up:
            raise TimeoutError(tries)
        time.sleep(0.05)


def keeps_the_gil():
    in_background(dump_statistics)
    ctypes.PyDLL(None).pause()


def awaits_for_ever():
    asyncio.new_event_loop().run_until_complete(asyncio.Event().wait())


def second_is_guilty(index):
    if index == 1:
        guilty()


def pool_worker_is_stuck():
    multiprocessing.Pool(3).map(second_is_guilty, range(3))


def pool_is_starved():
    def guilty(pool):
        pool.submit(print).result()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(guilty, pool).result()


def pool_thread_is_stuck():
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(second_is_guilty, range(3)))


def exits_with_a_thread_stuck():
    in_background(queue.Queue().get)
    threading.Thread(target=guilty).start()


def process_lock_cycle():
    first, second, together = multiprocessing.Lock(), multiprocessing.Lock(), multiprocessing.Barrier(2)
    multiprocessing.Process(target=transfer, args=(first, second, together)).start()
    transfer(second, first, together)


def die(_):
    os.kill(os.getpid(), signal.SIGSEGV)


def pool_worker_dies():
    multiprocessing.Pool(2).map(die, [0])


def give_up():
    raise ValueError("over capacity")


def meet_without(absentee):
    together, results = multiprocessing.Barrier(3), multiprocessing.Queue()
    for _ in range(2):
        multiprocessing.Process(target=wait_at, args=(together,)).start()
    multiprocessing.Process(target=absentee).start()
    results.get()


def wait_at(barrier):
    barrier.wait()


def worker_raises():
    meet_without(give_up)


def worker_leaves_early():
    meet_without(print)


def wait_until(holds):
    while not holds():
        time.sleep(0.05)


def polls_a_predicate():
    wait_until(lambda: os.path.exists("ready"))


def joins_before_draining():
    results = multiprocessing.Queue()
    worker = multiprocessing.Process(target=results.put, args=(bytes(1 << 20),))
    worker.start()
    worker.join()


def child_is_stuck():
    subprocess.run([sys.executable, __file__, "guilty"], check=True, timeout=600)


def connect():
    address = ("127.0.0.1", int(os.environ["MASTER_PORT"]))
    if RANK == 0:
        return socket.create_server(address).accept()[0]
    while True:
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(address)


def peer_never_reads():
    with connect() as peer:
        if RANK == 0:
            guilty()
        peer.sendall(bytes(1 << 26))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
