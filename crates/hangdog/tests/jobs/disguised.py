"""Loops whose source reads like a poll, and which all get somewhere."""

import contextlib
import io
import logging
import lzma
import mmap
import os
import pathlib
import signal
import socket
import struct
import subprocess
import sys
import threading
import time

LAPS = 50
PAUSE = 0.1


def leaves_by_match():
    laps = 0
    while True:
        time.sleep(PAUSE)
        laps += 1
        match laps:
            case 50:
                break


def leaves_by_an_error():
    rows, index = list(range(LAPS)), 0
    with contextlib.suppress(IndexError):
        while True:
            print(rows[index])
            index += 1
            time.sleep(PAUSE)


class NullCodec:
    def decompress(self, data):
        return data


def calls_a_namesake():
    codec = lzma.LZMADecompressor()
    codec.decompress(lzma.compress(bytes(LAPS)), 0)
    while not codec.eof:
        print(len(codec.decompress(b"", 1)))
        time.sleep(PAUSE)


def changes_an_alias():
    pending = list(range(LAPS))
    check = {"ready": pending.pop}
    while pending:
        check["ready"]()
        time.sleep(PAUSE)


def is_freed_by_a_callback():
    ticks = []
    signal.signal(signal.SIGALRM, lambda *_: ticks.append(1))
    signal.setitimer(signal.ITIMER_REAL, PAUSE, PAUSE)
    while len(ticks) < LAPS:
        time.sleep(PAUSE)
    signal.setitimer(signal.ITIMER_REAL, 0)


class Lease:
    def __init__(self):
        self.source = time.monotonic
        self.end = self.source() + LAPS * PAUSE

    @property
    def is_held(self):
        return self.source() < self.end


def reads_a_clock_elsewhere():
    lease = Lease()
    while lease.is_held:
        time.sleep(PAUSE)


def counts_in_a_file():
    tally = pathlib.Path("tally")
    tally.write_text("")
    while len(tally.read_text()) < LAPS:
        tally.write_text(tally.read_text() + ".")
        time.sleep(PAUSE)


def moves_through_a_file():
    with open(__file__, "rb", buffering=0) as file:
        while file.seek(1, os.SEEK_CUR) < LAPS:
            time.sleep(PAUSE)


def prints_until_a_buffer_is_full():
    with contextlib.redirect_stdout(io.StringIO()) as buffer:
        size = buffer.tell
        while size() < LAPS:
            print()
            time.sleep(PAUSE)


def logs_until_a_filter_objects():
    def object_when_late(record):
        if record.relativeCreated > 1000 * LAPS * PAUSE:
            sys.exit()

    logging.getLogger().addFilter(object_when_late)
    while True:
        logging.warning("running")
        time.sleep(PAUSE)


def reads_a_block_of_chatter():
    chatter = "import time\nwhile True:\n print('.', flush=True)\n time.sleep(0.1)"
    with subprocess.Popen([sys.executable, "-c", chatter], stdout=subprocess.PIPE) as child:
        subprocess.run(["dd", f"bs={2 * LAPS}", "count=1", "iflag=fullblock"], stdin=child.stdout, check=True)
        child.kill()


def is_freed_by_a_thread_that_only_logs():
    def start_up():
        for _ in range(LAPS):
            time.sleep(PAUSE)
        logging.warning("ready")

    logging.basicConfig(filename="service.log")
    threading.Thread(target=start_up, daemon=True).start()
    while "ready" not in pathlib.Path("service.log").read_text():
        time.sleep(PAUSE)


def waits_out_a_sockets_own_timeout():
    ours, _theirs = socket.socketpair()
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", int(LAPS * PAUSE), 0))
    with contextlib.suppress(BlockingIOError):
        ours.recv(1)


def is_raised_out_of_a_lock_by_an_alarm():
    def expire(*_):
        raise TimeoutError

    lock = threading.Lock()
    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, LAPS * PAUSE)
    with contextlib.suppress(TimeoutError), lock:
        lock.acquire()


def is_freed_from_a_cycle_by_a_timer():
    first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)

    def other():
        with second:
            both.wait()
            with first:
                pass

    threading.Thread(target=other).start()
    threading.Timer(LAPS * PAUSE, first.release).start()
    first.acquire()
    both.wait()
    with second:
        pass


def formats_a_property():
    lease, template = Lease(), "{0.is_held}"
    while template.format(lease) == "True":
        time.sleep(PAUSE)


def pages():
    """Never ends. It searches a file that is larger than the memory it may use."""
    with open("large", "w+b") as file:
        file.truncate(200 << 20)
        data = mmap.mmap(file.fileno(), 0)
    data.madvise(mmap.MADV_RANDOM)
    while data.find(b"mark") < 0:
        pass


if __name__ == "__main__":
    globals()[sys.argv[1]]()
