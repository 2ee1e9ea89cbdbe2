"""Starts three ranks, ends the rest when one ends, and says only that something failed."""

import os
import signal
import subprocess
import sys
import threading


def raises():
    raise KeyError("no such shard")


def crashes():
    os.kill(os.getpid(), signal.SIGSEGV)


def is_killed():
    os.kill(os.getpid(), signal.SIGKILL)


def eats_memory():
    return b"x" * (1 << 30)


def gives_up():
    threading.Event().wait()


def launch():
    command = [sys.executable, *sys.argv]
    ranks = [subprocess.Popen(command, env=dict(os.environ, RANK=str(rank))) for rank in range(3)]
    try:
        if sys.argv[1] == "gives_up":
            raise TimeoutError
        os.wait()
        sys.exit(1)
    finally:
        for rank in ranks:
            rank.send_signal(signal.SIGTERM if sys.argv[1] == "is_killed" else signal.SIGKILL)
        for rank in ranks:
            rank.wait()


if "RANK" not in os.environ:
    launch()
globals()[sys.argv[1] if os.environ["RANK"] == "1" else "gives_up"]()
