"""Healthy twins of the jobs in reported.py. Each takes several seconds, and ends well."""

import concurrent.futures
import multiprocessing
import os
import socket
import sys
import threading
import time

from reported import FORK, dask_cluster, in_background, produce

SECONDS = 6


def a_pool_that_retires_its_workers():
    with FORK.Pool(1, maxtasksperchild=1) as pool:
        pool.map(time.sleep, [0.05] * (10 * SECONDS), chunksize=1)


def start_once(has_started):
    if not has_started.acquire(block=False):
        produce(None)


def one_worker_works_while_the_other_cannot_start():
    with FORK.Pool(2, start_once, (multiprocessing.Lock(),)) as pool:
        pool.map(time.sleep, [SECONDS])


def start_after(moment):
    time.sleep(0.1)
    if time.time() < moment:
        raise ConnectionError("too early")


def its_workers_can_start_later():
    with FORK.Pool(1, start_after, (time.time() + SECONDS,)) as pool:
        pool.map(abs, [1])


class Unreadable:
    def __reduce__(self):
        return int, ("no number",)


def gives_up_on_unreadable_results():
    pool = FORK.Pool(1)
    for _ in range(2):
        last = pool.apply_async(Unreadable)
    last.wait(SECONDS)
    for worker in multiprocessing.active_children():
        worker.kill()
    os._exit(0)


def exit_soon():
    time.sleep(0.1)
    sys.exit(3)


def its_tasks_end_their_workers():
    with FORK.Pool(1) as pool:
        for _ in range(10 * SECONDS):
            pool.apply_async(exit_soon)
        pool.apply(abs, (1,))


def waits_for_a_file_lock_whose_holder_works():
    import filelock

    def hold():
        with filelock.FileLock("index.lock"):
            time.sleep(SECONDS / 2)

    workers = [FORK.Process(target=hold) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def sits_out_a_file_locks_timeout():
    import filelock

    with filelock.FileLock("index.lock"):
        try:
            filelock.FileLock("index.lock").acquire(timeout=SECONDS)
        except filelock.Timeout:
            return


def a_pool_whose_worker_waits_for_another():
    pool = concurrent.futures.ThreadPoolExecutor(2)
    pool.submit(lambda: pool.submit(time.sleep, SECONDS).result()).result()


def its_peer_refuses_for_a_while():
    server = socket.socket()
    server.bind(("127.0.0.1", 0))
    address = server.getsockname()
    threading.Timer(SECONDS, server.listen).start()
    while socket.socket().connect_ex(address):
        time.sleep(0.1)


def outlives_a_thread_that_died():
    in_background(produce, None).join()
    time.sleep(SECONDS)


def a_long_dask_computation():
    with dask_cluster() as client:
        client.submit(time.sleep, 3 * SECONDS).result()
        client.gather([client.submit(time.sleep, 0.02, pure=False) for _ in range(400)])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
