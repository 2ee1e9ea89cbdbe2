"""Measures `hangdog stress` beside its baselines, and its memory beside its bound.

    python3 benches/stress/run.py target/release/hangdog [mpi] [gloo] [memory]

Baseline and hangdog take turns, and the best turn of each counts. It wants two idle cores.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).resolve().parent
SECONDS, TURNS = 4, 3
MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"]
MEMORY_BOUND = 5 << 30


def output(*command: str) -> str:
    environment = dict(os.environ, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def verified_rate(hangdog: str, *options: str) -> float:
    report = output(hangdog, "stress", "all-gather", "--ranks=2", "--sizes=1M", f"--for={SECONDS}s", "--json", *options)
    (case,) = json.loads(report)["cases"]
    return float(case["verified_ops"] / case["seconds"])


def compare(contenders: dict[str, Callable[[], float]]) -> None:
    turns = [[measure() for measure in contenders.values()] for _ in range(TURNS)]
    best = [max(rates) for rates in zip(*turns)]
    for index, (name, rate) in enumerate(zip(contenders, best)):
        print(f"{name:32} {rate:7.0f} a second" + (f"  {rate / best[0]:.2f}x" if index else ""))


def mpi(hangdog: str) -> None:
    output("mpicc.openmpi", "-O2", "-o", "bare", str(HERE / "bare_all_gather.c"))
    options = ["--backend=mpi", "--mpi-lib=libmpi.so.40"]
    contenders = {
        "bare Open MPI loop": lambda: float(output(*MPIRUN, "./bare", str(SECONDS))),
        "the same in huge pages": lambda: float(output(*MPIRUN, "./bare", str(SECONDS), "huge")),
        "hangdog": lambda: verified_rate(hangdog, *options),
        "hangdog --jitter off": lambda: verified_rate(hangdog, *options, "--jitter=off"),
    }
    compare(contenders)


def gloo(hangdog: str) -> None:
    loop = [hangdog, "run", "--ranks=2", "--no-shim", "--", sys.executable, str(HERE / "torch_loop.py"), str(SECONDS)]
    options = ["--backend=torch:gloo", "--dtypes=bf16", f"--python={sys.executable}"]
    contenders = {
        "torch loop": lambda: float(output(*loop)),
        # hangdog chooses that policy for gloo on a small machine.
        "torch loop under SCHED_BATCH": lambda: float(output("chrt", "--batch", "0", *loop)),
        "hangdog": lambda: verified_rate(hangdog, *options),
    }
    compare(contenders)


def proportional_bytes(pid: int) -> int:
    """Of a process and its descendants, with shared pages counted once."""
    with suppress(OSError):
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        children = [
            int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        ]
        return sum(int(line.split()[1]) << 10 for line in lines if line.startswith("Pss:")) + sum(
            map(proportional_bytes, children)
        )
    return 0


def memory(hangdog: str) -> None:
    grid = "workloads=['dispatch-combine']\ncontracts=['per-rank']\ntokens=[2048]\nhidden=[7168]\n"
    Path("largest.toml").write_text(f"ranks=8\n[[grid]]\n{grid}experts-per-rank=[32]\ntop-k=[8]\n")
    command = [hangdog, "stress", "--plan=largest.toml", f"--memory={MEMORY_BOUND}", "--rounds=58"]
    peak = 0
    with subprocess.Popen(command) as run:
        while run.poll() is None:
            peak = max(peak, proportional_bytes(run.pid))
            time.sleep(0.5)
    print(
        f"peak of all processes: {peak / 2**30:.2f} GiB, {peak / MEMORY_BOUND:.2f} of --memory; exit {run.returncode}"
    )


def main() -> None:
    hangdog, benchmarks = os.path.abspath(sys.argv[1]), {"mpi": mpi, "gloo": gloo, "memory": memory}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[2:] or benchmarks:
            benchmarks[name](hangdog)


if __name__ == "__main__":
    main()
