"""Races in Python that almost never fire by themselves, each of another kind."""

import mmap
import os
import sys
import tempfile
import threading
import time


def in_two_processes(rank_0, rank_1):
    if os.fork() == 0:
        rank_1()
        os._exit(0)
    rank_0()
    assert os.wait()[1] == 0


def flag_before_data():
    page = mmap.mmap(-1, 16)

    def produce():
        time.sleep(0.02)
        page[0] = 1
        page[1] = 42

    def consume():
        while not page[0]:
            time.sleep(0.001)
        assert page[1] == 42

    in_two_processes(produce, consume)


def look_then_make():
    with tempfile.TemporaryDirectory() as folder:
        cache = os.path.join(folder, "cache")

        def make_after(seconds):
            time.sleep(seconds)
            if not os.path.exists(cache):
                os.mkdir(cache)

        in_two_processes(lambda: make_after(0.01), lambda: make_after(0.05))


def rewritten_in_place():
    with tempfile.NamedTemporaryFile("w") as state:
        print(0, file=state, flush=True)

        def write():
            for step in range(4):
                time.sleep(0.02)
                with open(state.name, "w") as file:
                    file.write(str(step))

        def read():
            time.sleep(0.05)
            with open(state.name) as file:
                int(file.read())

        in_two_processes(write, read)


class Mailbox:
    def __init__(self):
        self.letters, self.bell, self.done = [], threading.Event(), threading.Semaphore(0)

    def serve(self, count):
        for _ in range(count):
            while not self.letters:
                self.bell.clear()
                self.bell.wait()
            self.letters.pop()
            self.done.release()


def cleared_too_late():
    mailbox = Mailbox()
    threading.Thread(target=mailbox.serve, args=(5,)).start()
    for letter in range(5):
        time.sleep(0.01)
        mailbox.letters.append(letter)
        mailbox.bell.set()
        mailbox.done.acquire()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
