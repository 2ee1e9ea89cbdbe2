"""Compares the processor time of `stress` and `link` at a usual size with that at ten times as much.

    python3 benches/stress/scaling.py target/release/hangdog

Each run does a fixed amount of work, and the cheapest of its turns counts.
"""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

TURNS = 2
ONE_BURST = "--for=1us --jitter=off --memory=6G"
GATHER = f"stress all-gather --ranks=2 {ONE_BURST}"
LINK = "link --deadline=60s --skew=0 --batch-rows=1"


def plan(grid: str) -> str:
    Path("plan.toml").write_text(f"[[grid]]\n{grid}")
    return f"stress --ranks=2 --plan=plan.toml {ONE_BURST}"


def cases(count: int) -> str:
    """They differ only in a number that costs nothing."""
    experts = list(range(4, 4 + count))
    return plan(f"workloads=['dispatch-combine']\ncontracts=['per-rank']\nsizes=[64]\nexperts-per-rank={experts}")


def tokens(count: int) -> str:
    return plan(f"workloads=['dispatch-combine']\ntokens=[{count}]\nhidden=[1024]") + " --rounds=20"


# What grows, its usual value, and the arguments for a value.
AXES: list[tuple[str, int, Callable[[int], str]]] = [
    ("ranks", 6, lambda ranks: f"stress broadcast --ranks={ranks} --sizes=64K --rounds=58 {ONE_BURST}"),
    ("MiB a rank", 1, lambda size: f"{GATHER} --sizes={size}M --rounds=200"),
    ("rounds", 1000, lambda rounds: f"{GATHER} --sizes=64K --rounds={rounds}"),
    ("cases", 1000, cases),
    ("tokens", 256, tokens),
    ("link --hidden", 5120, lambda hidden: f"{LINK} --bulk-rows=200 --hidden={hidden}"),
    ("link --layers", 100, lambda layers: f"{LINK} --bulk-rows=1 --tokens=10 --layers={layers}"),
]


def processor_seconds(hangdog: str, arguments: str) -> float:
    def so_far() -> float:
        return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))

    before = so_far()
    subprocess.run([hangdog, *arguments.split()], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return so_far() - before


def main() -> None:
    hangdog = os.path.abspath(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, usual, arguments in AXES:
            small, large = (
                min(processor_seconds(hangdog, arguments(value)) for _ in range(TURNS)) for value in (usual, 10 * usual)
            )
            print(f"{name:14} {usual:5}: {small:5.2f} s   {10 * usual:5}: {large:5.2f} s   {large / small:4.1f}x")


if __name__ == "__main__":
    main()
