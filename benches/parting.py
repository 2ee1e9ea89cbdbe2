"""Measures what it costs to know where ranks parted. Usage: parting.py HANGDOG [NAME...]

Needs a Python with torch on PATH.
"""

from __future__ import annotations

import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HANGDOG = str(Path(sys.argv[1]).resolve())
RANKS, CALLS, CULPRIT = 1024, 2000, 700
TRAINING = """
import ctypes, os, signal, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, layers = dist.get_rank(), torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(4)))
model = torch.nn.parallel.DistributedDataParallel(layers) if sys.argv[1] == "data" else layers
optimizer, batch = torch.optim.SGD(model.parameters(), 0.01), torch.ones(16, 64)
as_method = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("PyInstanceMethod_New", ctypes.pythonapi))
wrapped = {name: getattr(dist.ProcessGroup, name) for name in ("send", "recv")}
for block in range(1600):
    is_watched = block % 4 in (1, 2)
    for name, function in wrapped.items():
        setattr(dist.ProcessGroup, name, function if is_watched else as_method(function.__wrapped__))
    if rank == 0:
        os.kill(os.getppid(), signal.SIGCONT if is_watched else signal.SIGSTOP)
    start = time.perf_counter()
    for _ in range(10):
        if sys.argv[1] == "pipeline":
            (dist.recv if rank else dist.send)(batch, 1 - rank)
        model(batch).sum().mul(0).backward()
        optimizer.step()
    if rank == 0:
        print(time.perf_counter() - start, file=open(f"seconds-{is_watched}", "a"))
os.kill(os.getppid(), signal.SIGCONT)
"""


def training() -> None:
    """Blocks of ten steps are watched and unwatched by turns within one run, since two runs differ by far more.

    In an unwatched block the keeper is stopped, and sends and receives go past the shim's journal.
    """
    Path("job.py").write_text(TRAINING)
    for kind in ["data", "pipeline"]:
        command = [HANGDOG, "run", "--ranks", "2", "--", "python3", "job.py", kind]
        subprocess.run(command, check=True, capture_output=True)
        files = [Path(f"seconds-{is_watched}") for is_watched in (True, False)]
        watched, plain = ([float(line) for line in file.read_text().split()] for file in files)
        ratio = statistics.median(a / b for a, b in zip(watched, plain))
        in_all = sum(watched[2:]) / sum(plain[2:])
        print(f"{kind}-parallel steps of {statistics.median(plain) * 1e5:.0f} us: {ratio:.3f}x, in all {in_all:.3f}x")
        for file in files:
            file.unlink()


def dump(skips: bool) -> bytes:
    """As torch's NCCL writes it. A step makes ten calls, each from a stack of 20 frames."""
    stacks = [
        [{"name": f"f{depth}", "filename": "/train.py", "line": 100 * site + depth} for depth in range(20)]
        for site in range(10)
    ]
    sites = [call % 10 for call in range(CALLS + 1) if not (skips and call == CALLS - 1)][:CALLS]
    entries: list[dict[str, Any]] = [
        {
            "frames": list(stacks[site]),
            "record_id": number,
            "pg_id": 0,
            "process_group": ("0", "default_pg"),
            "thread_name": "python3",
            "thread_id": "140261604087616",
            "collective_seq_id": number + 1,
            "p2p_seq_id": 0,
            "op_id": number + 1,
            "profiling_name": "nccl:broadcast" if site == 0 else "nccl:all_reduce",
            "time_created_ns": 10**18 + number,
            "input_sizes": [[1024, site + 1]],
            "input_dtypes": ["Float"],
            "output_sizes": [[1024, site + 1]],
            "output_dtypes": ["Float"],
            "state": "completed" if number < CALLS - 1 else "scheduled",
            "time_discovered_started_ns": None,
            "time_discovered_completed_ns": None,
            "retired": number < CALLS - 1,
            "timeout_ms": 600_000,
            "is_p2p": False,
        }
        for number, site in enumerate(sites)
    ]
    return pickle.dumps({"pg_config": {"0": {"ranks": str(list(range(RANKS)))}}, "entries": entries}, 2)


def aligning() -> None:
    """From the start of `inspect --dumps` to its exit, beside Python's own reading of the same files."""
    Path("dumps").mkdir()
    usual, odd = dump(False), dump(True)
    for rank in range(RANKS):
        Path(f"dumps/trace_{rank}").write_bytes(odd if rank == CULPRIT else usual)
    start = time.perf_counter()
    with subprocess.Popen([HANGDOG, "inspect", "--dumps", "dumps"], stdout=subprocess.PIPE, text=True) as inspect:
        assert inspect.stdout and f"rank {CULPRIT} left the others" in inspect.stdout.read()
        megabytes = os.wait4(inspect.pid, 0)[2].ru_maxrss / 1e3
    ours, start = time.perf_counter() - start, time.perf_counter()
    for file in Path("dumps").iterdir():
        pickle.loads(file.read_bytes())
    theirs = time.perf_counter() - start
    print(f"{RANKS} dumps of {CALLS} calls: {ours:.2f} s and {megabytes:.0f} MB; unpickling alone {theirs:.2f} s")


def main() -> None:
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="29538")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for benchmark in [aligning, training]:
            if benchmark.__name__ in sys.argv[2:] or not sys.argv[2:]:
                benchmark()


if __name__ == "__main__":
    main()
