"""Hangs of the kinds that people report, each of which has a reason to be told."""

import concurrent.futures
import importlib
import logging
import multiprocessing
import os
import pathlib
import signal
import socket
import subprocess
import sys
import threading
import time

FORK = multiprocessing.get_context("fork")
cache_lock = threading.Lock()


def in_background(function, *arguments, name=None):
    thread = threading.Thread(target=function, args=arguments, name=name, daemon=True)
    thread.start()
    return thread


def refresh_cache(has_lock, may_go_on):
    with cache_lock:
        has_lock.set()
        may_go_on.wait()


def read_cache():
    with cache_lock:
        pass


def forks_while_a_lock_is_held():
    has_lock, may_go_on = threading.Event(), threading.Event()
    in_background(refresh_cache, has_lock, may_go_on, name="refresher")
    has_lock.wait()
    child = FORK.Process(target=read_cache)
    child.start()
    may_go_on.set()
    child.join()


def forks_with_a_pool_of_threads():
    pool = concurrent.futures.ThreadPoolExecutor(1)
    pool.submit(int).result()
    if os.fork() == 0:
        pool.submit(int).result()
    os.wait()


def produce(_):
    raise LookupError("no such shard")


def its_producer_thread_dies():
    ready = threading.Event()
    in_background(produce, ready, name="producer")
    ready.wait()


def its_producer_task_dies():
    ready = threading.Event()
    concurrent.futures.ThreadPoolExecutor(1).submit(produce, ready)
    ready.wait()


def its_workers_cannot_start():
    FORK.Pool(1, produce, (None,)).map(abs, [1])


class UnreadableError(Exception):
    def __init__(self, number, reason):
        super().__init__(f"{number} is {reason}")


def refuse(number):
    raise UnreadableError(number, "odd")


def its_results_cannot_be_read():
    FORK.Pool(1).map(refuse, [1, 3], chunksize=1)


def its_worker_leaves_without_answering():
    answers = FORK.Queue()
    FORK.Process(target=int).start()
    answers.get()


def the_holder_of_its_lock_has_ended():
    lock = threading.RLock()
    in_background(lock.acquire).join()
    with lock:
        pass


def an_orphan_holds_its_pipe():
    subprocess.run(["sh", "-c", "sleep infinity & echo started"], capture_output=True)


def nobody_accepts_its_connection():
    server = socket.create_server(("127.0.0.1", 0))
    if os.fork() == 0:
        address = server.getsockname()
        server.close()
        socket.create_connection(address).recv(1)
    os.wait()


def its_peer_refuses():
    unheard = socket.socket()
    unheard.bind(("127.0.0.1", 0))
    address = unheard.getsockname()
    while socket.socket().connect_ex(address):
        time.sleep(0.1)


def take_again():
    import filelock

    # Newer releases raise an error at once if there is no timeout.
    with filelock.FileLock("index.lock", timeout=3600):
        pass


def polls_for_its_own_file_lock():
    import filelock

    with filelock.FileLock("index.lock"):
        take_again()


def its_pool_is_starved():
    pool, together = concurrent.futures.ThreadPoolExecutor(2), threading.Barrier(2)

    def split():
        together.wait()
        return pool.submit(int).result()

    concurrent.futures.wait([pool.submit(split), pool.submit(split)])


class Account:
    def __init__(self):
        self.lock, self.is_being_logged = threading.Lock(), threading.Event()

    def __str__(self):
        self.is_being_logged.set()
        with self.lock:
            return "an account"

    def deposit(self):
        with self.lock:
            in_background(logging.warning, "%s", self)
            self.is_being_logged.wait()
            logging.warning("a deposit")


def a_cycle_through_logging():
    Account().deposit()


def load_plugin():
    importlib.import_module("plugin")


def a_cycle_through_the_importer():
    pathlib.Path("plugin.py").write_text("import __main__\n__main__.in_background(__main__.load_plugin).join()\n")
    sys.path.insert(0, os.getcwd())
    load_plugin()


def fall_behind():
    threading.Event().wait()


def run_rank(barrier):
    if os.environ["RANK"] == "2":
        fall_behind()
    barrier.wait()


def launches_its_own_ranks():
    barrier, ranks = FORK.Barrier(3), []
    for rank in range(3):
        os.environ.update(RANK=str(rank), WORLD_SIZE="3")
        ranks.append(FORK.Process(target=run_rank, args=(barrier,)))
        ranks[-1].start()
    for rank in ranks:
        rank.join()


def reads_the_terminal_from_the_background():
    if os.fork() == 0:
        os.setsid()
        _, terminal = os.openpty()
        os.close(os.open(os.ttyname(terminal), os.O_RDWR))
        signal.signal(signal.SIGTTIN, signal.SIG_DFL)
        subprocess.run(["cat"], stdin=terminal, preexec_fn=os.setpgrp)
    os.wait()


def move_shard(source, target):
    import distributed

    with distributed.Lock(source):
        distributed.Event(source).set()
        distributed.Event(target).wait()
        with distributed.Lock(target):
            pass


def dask_cluster():
    sys.path.append(sys.path.pop(0))  # A job in this folder has the name of Dask's package.
    import distributed
    from distributed.comm import inproc

    # Else Dask asks the kernel for a route to the internet.
    inproc.global_manager._ip = "127.0.0.1"
    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    return distributed.Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", **options)


def dask_tasks_cross_their_locks():
    with dask_cluster() as client:
        client.gather([client.submit(move_shard, "a", "b"), client.submit(move_shard, "b", "a")])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
