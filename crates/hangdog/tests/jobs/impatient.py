"""Rank 0 waits for rank 1 over a socket, and gives up. The first argument says what rank 1 does instead of answering.

The second is rank 0's timeout in seconds.
"""

import os
import pathlib
import signal
import socket
import sys
import threading
import time


def is_stuck():
    threading.Event().wait()


def is_stopped():
    os.kill(os.getpid(), signal.SIGSTOP)


def computes():
    total = 0
    for _ in range(10**12):
        total = total * 3 % 1000003 + 1


def raises():
    time.sleep(3)
    raise KeyError("no such shard")


def answers():
    time.sleep(3)


def ask(seconds):
    with socket.socket(socket.AF_UNIX) as link:
        while link.connect_ex("link") != 0:
            time.sleep(0.01)
        link.sendall(b"?")
        link.recv(1)
        peer = int.from_bytes(link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)[:4], sys.byteorder)
        while sys.argv[1] == "is_stopped" and ") T " not in pathlib.Path(f"/proc/{peer}/stat").read_text():
            time.sleep(0.01)
        link.settimeout(seconds)
        link.recv(1)


def serve(instead):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("link")
        server.listen()
        link, _ = server.accept()
        link.sendall(link.recv(1))
        instead()
        link.sendall(b"!")


if os.environ["RANK"] == "0":
    ask(float(sys.argv[2]))
else:
    serve(globals()[sys.argv[1]])
