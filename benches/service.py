"""Has `hangdog watch --service` watch an asyncio front end with two gloo workers. Usage: service.py HANGDOG [SECONDS]

The server is idle for SECONDS (600 by default), and overloaded for as long. Then a worker is stopped, and a request is
lost. Exits 1 on a false alarm. Needs a Python with torch on PATH.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HANGDOG = str(Path(sys.argv[1]).resolve())
SECONDS = float(sys.argv[2]) if sys.argv[2:] else 600
SERVER = Path(__file__).resolve().parent.parent / "crates/hangdog/tests/jobs/server.py"
TORCHRUN = "python3 -m torch.distributed.run --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
#: The server answers 20 requests a second, so each of these waits for three times its patience.
CLIENTS = 500


def seconds_until(holds: Callable[[], object]) -> float:
    start = time.monotonic()
    while not holds():
        assert time.monotonic() < start + 300
        time.sleep(0.1)
    return time.monotonic() - start


def status() -> dict[str, Any]:
    return dict(json.loads(Path(".hangdog/latest/status.json").read_text()))


def send(line: bytes) -> socket.socket:
    client = socket.create_connection(("127.0.0.1", int(Path("port").read_text())))
    client.sendall(line)
    return client


def overload() -> None:
    clients, end = [send(b"ask\n") for _ in range(CLIENTS)], time.monotonic() + SECONDS
    while clients:
        client = clients.pop(0)
        client.recv(16)
        if time.monotonic() < end:
            client.sendall(b"ask\n")
            clients.append(client)
        else:
            client.close()


def name_hang(what: str) -> None:
    seconds = seconds_until(lambda: status()["state"] == "hung")
    print(f"{what}: named after {seconds:.1f} s: {status()['finding']['summary']}")


def measure() -> int:
    seconds_until(lambda: Path("port").exists() and Path("port").read_text())
    with send(b"ask\n") as kept_alive:
        kept_alive.recv(16)
        time.sleep(SECONDS)
    print(f"alarms after {SECONDS:.0f} s of idleness: {status()['hangs']}")
    overload()
    alarms = status()["hangs"]
    print(f"alarms after {SECONDS:.0f} s of overload: {alarms}")

    worker = int(Path("rank2").read_text())
    os.kill(worker, signal.SIGSTOP)
    with send(b"ask\n") as client:
        name_hang("a stopped worker")
        os.kill(worker, signal.SIGCONT)
        client.recv(16)
    seconds_until(lambda: status()["state"] != "hung")
    with send(b"lose\n"):
        name_hang("a lost request")
    return int(alarms > 0)


def main() -> int:
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        command = [HANGDOG, "watch", "--service", "--", *TORCHRUN.split(), "--nproc-per-node=3", str(SERVER)]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as watch:
            try:
                return measure()
            finally:
                watch.terminate()


if __name__ == "__main__":
    sys.exit(main())
