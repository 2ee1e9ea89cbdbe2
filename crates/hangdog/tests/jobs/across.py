"""Two ranks on two hosts, joined by TCP: healthy, hung and failing. They meet through a file in the current folder."""

import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

SECONDS = 5


def connect(rank):
    meeting = Path(f"address-{os.environ.get('HANGDOG_TRIAL', '')}")
    if rank == 0:
        listener = socket.create_server((socket.gethostname(), 0))
        meeting.with_suffix(".new").write_text("{} {}".format(*listener.getsockname()))
        meeting.with_suffix(".new").rename(meeting)
        with listener:
            return listener.accept()[0]
    for _ in range(2000):
        if meeting.exists():
            break
        time.sleep(0.03)
    host, port = meeting.read_text().split()
    return socket.create_connection((host, int(port)))


def exchange(peer):
    peer.sendall(b"x")
    assert peer.recv(1) == b"x"


def second_computes(rank, peer):
    end = time.monotonic() + SECONDS
    while rank == 1 and time.monotonic() < end:
        sum(range(1000))


def second_sleeps(rank, peer):
    time.sleep(SECONDS * rank)


def take_turns(rank, peer):
    for turn in range(8):
        time.sleep(0.6 if turn % 2 == rank else 0)
        exchange(peer)


def second_sleeps_until_told(rank, peer):
    for _ in range(2400 * rank):
        if Path("go").exists():
            return
        time.sleep(0.05)


def second_stops(rank, peer):
    if rank == 1:
        os.kill(os.getpid(), signal.SIGSTOP)  # stops


def second_is_stuck(rank, peer):
    if rank == 1:
        threading.Event().wait()  # is stuck


def second_beats_and_is_stuck(rank, peer):
    import hangdog

    if rank == 1:
        hangdog.beat("loading", 7)
    second_is_stuck(rank, peer)


def both_receive(rank, peer):
    peer.recv(1)  # receives


def second_raises(rank, peer):
    if rank == 1:
        time.sleep(2)  # A process on another host that lives for under a second may be missed.
        raise ValueError("bad shard")  # raises


if __name__ == "__main__":
    rank = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
    peer = connect(rank)
    exchange(peer)
    Path(f"running-{rank}").write_text(str(os.getpid()))
    globals()[sys.argv[1]](rank, peer)
    exchange(peer)
