"""Measures what hangdog costs, each figure beside its baseline. Usage: watching.py HANGDOG [NAME...]

Needs a C compiler, and a Python with torch and py-spy on PATH. `watching_nccl` runs in lab/gpu.
"""

from __future__ import annotations

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

HANGDOG = str(Path(sys.argv[1]).resolve())
JOBS = Path(__file__).resolve().parent.parent / "crates/hangdog/tests/jobs"
TRAINING = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
open(f"ready{dist.get_rank()}", "w").close()
for _ in range(10**6):
    time.sleep(0.05)
    dist.all_reduce(torch.ones(1000))
"""
GPU_LAB = Path(__file__).resolve().parent.parent / "lab/gpu/gpu-lab"
NCCL_TRAINING = """
import os, time, torch, torch.distributed as dist
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
gradient = torch.ones(1000, device="cuda")
dist.barrier()
open(f"ready{dist.get_rank()}", "w").close()
for _ in range(10**6):
    time.sleep(0.05)
    torch.cuda._sleep(10**7)
    dist.all_reduce(gradient)
    torch.cuda.synchronize()
"""
TORCHRUN = "python3 -m torch.distributed.run --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
LASTING = """
import hangdog, subprocess, time
for step in range(1, 10**6 + 1):
    hangdog.beat(f"step-{step}")
    if step % 100 == 0:
        subprocess.run(["sleep", "0.005"])
    if step % 10**5 == 0:
        open(f"tenths{step // 10**5}", "w").close()
time.sleep(100)
"""
BEATING = """
import hangdog, timeit
def step():
    with hangdog.step("matmul-2"):
        pass
for name, mark in [("beat", lambda: hangdog.beat("matmul-2")), ("step, which is two beats", step)]:
    print(f"{name}: {min(timeit.repeat(mark, number=100_000, repeat=9)) * 10:.2f} us")
"""


def wait_until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 300
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def seconds(*command: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False)
    return time.perf_counter() - start


@contextmanager
def running(*arguments: str, lab: Path | None = None) -> Iterator[subprocess.Popen[bytes]]:
    """A lab replaces itself by its command, so the process is hangdog either way."""
    command = [*([str(lab)] if lab else []), HANGDOG, "run", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        try:
            yield run
        finally:
            run.terminate()


def children(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for file in lists for child in file.read_text().split()]


def own_pids(supervisor: int) -> list[int]:
    """The supervisor, its keeper, and the keeper's reader of devices. The keeper's other children are the job."""
    keepers = children(supervisor)
    below = [pid for keeper in keepers for pid in children(keeper)]
    return [supervisor, *keepers, *(pid for pid in below if Path(f"/proc/{pid}/comm").read_text() == "hd-devices\n")]


def cpu_seconds(pids: list[int]) -> float:
    files = [file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def peak_megabytes(*arguments: str) -> float:
    peaks: dict[int, int] = {}
    with running(*arguments) as run:
        while run.poll() is None:
            try:
                for pid in own_pids(run.pid):
                    peaks[pid] = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
            except (OSError, IndexError):
                pass
            time.sleep(0.05)
    return sum(peaks.values()) * 1024 / 1e6


def watching() -> None:
    for flags in [[], ["--patience", "10s"]]:
        for stale in Path().glob("ready*"):
            stale.unlink()
        with running(*flags, "--ranks", "8", "--", "python3", "-c", TRAINING) as run:
            wait_until(lambda: len(list(Path().glob("ready*"))) == 8)
            pids, start = own_pids(run.pid), time.monotonic()
            before = cpu_seconds(pids)
            time.sleep(90)
            share = (cpu_seconds(pids) - before) / (time.monotonic() - start)
        print(f"watching 8 torch ranks, {' '.join(flags) or 'default patience'}: {share:.2%} of a core")


@contextmanager
def under_watch(*job: str) -> Iterator[Callable[[], list[int]]]:
    """Gives a way to list hangdog's processes."""
    with subprocess.Popen([HANGDOG, "watch", "--", *job], stderr=subprocess.DEVNULL) as watch:
        try:
            yield lambda: [watch.pid, *children(watch.pid)]
        finally:
            watch.terminate()


def watch() -> None:
    for stale in Path().glob("ready*"):
        stale.unlink()
    Path("train.py").write_text(TRAINING)
    with under_watch(*TORCHRUN.split(), "--nproc-per-node=8", "train.py") as pids:
        wait_until(lambda: len(list(Path().glob("ready*"))) == 8)
        for stretch, length in [("first", 30), ("next", 90)]:
            before, start = cpu_seconds(pids()), time.monotonic()
            time.sleep(length)
            share = (cpu_seconds(pids()) - before) / (time.monotonic() - start)
            print(f"`watch` on 8 torch ranks, the {stretch} {length} s: {share:.2%} of a core")


def watch_for_long() -> None:
    with under_watch("python3", "-c", LASTING) as pids:
        for tenths in [1, 5, 10]:
            wait_until(Path(f"tenths{tenths}").exists)
            resident = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids())
            stored = sum(file.stat().st_size for file in Path(".hangdog/latest").iterdir())
            megabytes = resident * os.sysconf("SC_PAGE_SIZE") / 1e6
            print(
                f"`watch` after {tenths}00,000 steps and {tenths},000 children: {megabytes:.1f} MB, {stored} B stored"
            )


def cpu_seconds_with_ended(pids: list[int]) -> float:
    """Includes threads that have ended and children that were reaped, such as a helper that was replaced."""
    stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")


def watching_nccl() -> None:
    subprocess.run([GPU_LAB, "true"], check=True)
    for stale in Path().glob("ready*"):
        stale.unlink()
    with running("--ranks", "8", "--", "python3", "-c", NCCL_TRAINING, lab=GPU_LAB) as run:
        wait_until(lambda: len(list(Path().glob("ready*"))) == 8 or run.poll() is not None)
        assert run.poll() is None, "the job did not start"
        before, start = cpu_seconds_with_ended(own_pids(run.pid)), time.monotonic()
        time.sleep(90)
        assert run.poll() is None, "the job was ended"
        pids = own_pids(run.pid)  # anew, since a helper may have started meanwhile
        share = (cpu_seconds_with_ended(pids) - before) / (time.monotonic() - start)
    print(f"watching 8 NCCL ranks in the GPU lab: {share:.2%} of a core, in {len(pids)} processes")


def looping() -> None:
    shell = "i=0; while [ $i -lt 3000 ]; do /bin/true; i=$((i+1)); done"
    pairs = [(seconds(HANGDOG, "run", "-n", "3000", "--", "/bin/true"), seconds("sh", "-c", shell)) for _ in range(7)]
    ours, theirs = (statistics.median(column) / 3 for column in zip(*pairs))
    print(f"looping /bin/true: {ours:.2f} ms a trial, a shell loop {theirs:.2f} ms: {ours / theirs:.2f}x")


def memory() -> None:
    print(f"peak memory over 100,000 trials: {peak_megabytes('-n', '100000', '--', '/bin/true'):.0f} MB")
    flood = ["sh", "-c", "yes a line of output | head -c 2147483648"]
    print(f"peak memory under 2 GiB of output: {peak_megabytes('--progress', 'step', '--', *flood):.0f} MB")


@contextmanager
def hung(*job: str) -> Iterator[list[int]]:
    """The launcher, and then its ranks."""
    command = [HANGDOG, "run", "--json", "--hold", "--patience", "3s", "--", *job]
    held = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)["held"]
    try:
        yield sorted(held["pids"])
    finally:
        os.kill(held["keeper_pid"], signal.SIGTERM)


def capture_seconds(launcher: int) -> float:
    """Start to exit of an `inspect` with no patience: two whole captures, the verdict and the record."""
    times = [seconds(HANGDOG, "inspect", "--patience", "1ms", str(launcher)) for _ in range(5)]
    assert '"verdict":"hang"' in Path(".hangdog/latest/events.jsonl").read_text()
    return statistics.median(times)


def launched(ranks: int, command: str) -> list[str]:
    variables = f"WORLD_SIZE={ranks} MASTER_ADDR=127.0.0.1 MASTER_PORT=29537"
    return ["sh", "-c", f"for rank in $(seq 0 {ranks - 1}); do RANK=$rank {variables} {command} & done; wait"]


def capturing() -> None:
    with hung(*launched(4, f"python3 -B '{JOBS}/distributed.py' one_is_in_another")) as (launcher, *ranks):
        ours = capture_seconds(launcher)
        dumps = [sum(seconds("py-spy", "dump", "--native", "--pid", str(pid)) for pid in ranks) for _ in range(3)]
    theirs = statistics.median(dumps)
    print(f"4 hung torch ranks: {ours:.2f} s, py-spy dump --native on each {theirs:.2f} s: {theirs / ours:.1f}x")

    subprocess.run(["cc", "-g", "-O1", "-pthread", "-o", "hung", JOBS / "hung.c"], check=True)
    with hung(*launched(256, "./hung guilty")) as (launcher, *_):
        print(f"256 hung C processes: {capture_seconds(launcher):.2f} s")


def crowds() -> None:
    """From the start of a job that hangs at once to the end of its last process."""
    subprocess.run(["cc", "-g", "-pthread", "-o", "crowd", JOBS / "crowd.c"], check=True)
    for crowd in ["children", "threads", "mutex"]:
        for size in [200, 2000]:
            job = ["./crowd", crowd]
            took = seconds("env", f"HANGDOG_CROWD={size}", HANGDOG, "run", "--patience", "500ms", "--", *job)
            assert '"verdict":"hang"' in Path(".hangdog/latest/events.jsonl").read_text()
            print(f"{size} hung, {crowd}: {took:.1f} s")


def beating() -> None:
    subprocess.run([HANGDOG, "run", "--", "python3", "-c", BEATING], stderr=subprocess.DEVNULL, check=True)


def main() -> None:
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for benchmark in [looping, memory, beating, capturing, crowds, watching, watching_nccl, watch, watch_for_long]:
            if benchmark.__name__ in sys.argv[2:] or not sys.argv[2:]:
                benchmark()
                sys.stdout.flush()


if __name__ == "__main__":
    main()
