"""A test that leaves a thread behind, and one that waits for a child that has left."""

import multiprocessing
import queue
import threading


def serve(jobs):
    jobs.get()


def test_leaves_a_thread():
    threading.Thread(target=serve, args=(queue.Queue(),)).start()


def test_is_innocent():
    assert threading.main_thread().is_alive()


def test_waits_for_a_child():
    results = multiprocessing.Queue()
    multiprocessing.Process(target=int).start()
    assert results.get()
