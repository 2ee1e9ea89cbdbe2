"""Loops that spend nearly all their time in one system call: two that never end, and their healthy twins."""

import collections
import itertools
import os
import socket
import sys
import time


def read_exactly(size):
    ours, theirs = socket.socketpair()
    theirs.close()
    data = b""
    while len(data) < size:
        data += ours.recv(size - len(data))


def on_a_closed_socket():
    read_exactly(16)


def on_a_file():
    while not os.access("ready", os.F_OK):
        pass


def gives_up_on_a_closed_socket():
    ours, theirs = socket.socketpair()
    theirs.close()
    end = time.monotonic() + 6
    while not ours.recv(16) and time.monotonic() < end:
        pass


def looks_within_one_long_call():
    while True:
        collections.deque(map(os.access, itertools.repeat("ready", 2_000_000), itertools.repeat(os.F_OK)), 0)
        break


globals()[sys.argv[1]]()
