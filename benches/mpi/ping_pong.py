"""Measures what recording MPI's calls costs a ping-pong, in time and in memory. Usage: ping_pong.py HANGDOG

Exits 1 if it is more than 5% slower, or if a rank grows by more than 1% between 1 and 10 million messages.
"""

from __future__ import annotations

import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HANGDOG = str(Path(sys.argv[1]).resolve())
SOURCE = Path(__file__).resolve().with_name("ping_pong.c")
LAUNCHERS = {
    "openmpi": [
        "mpirun.openmpi",
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "pml",
        "ob1",
        "--mca",
        "btl",
        "self,vader",
    ],
    "mpich": ["mpirun.mpich"],
}


def output(scratch: str, *command: str) -> str:
    return subprocess.run(command, cwd=scratch, check=True, capture_output=True, text=True).stdout


def first_match(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    assert found, pattern
    return found[1]


def measure(kind: str, scratch: str) -> bool:
    output(scratch, f"mpicc.{kind}", "-O2", "-o", "ping_pong", str(SOURCE), "-ldl")
    library = first_match(r"libmpi(?:ch)?\.so\S* => (\S+)", output(scratch, "ldd", "ping_pong"))
    symbols = output(scratch, "nm", "-D", library)
    offsets = [first_match(rf"(\w+) T PMPI_{name}\n", symbols) for name in ["Send", "Recv"]]
    job = [HANGDOG, "run", "--", *LAUNCHERS[kind], "-n", "2", "./ping_pong"]
    blocks = [[float(word) for word in line.split()] for line in output(scratch, *job, "speed", *offsets).splitlines()]
    ratio = statistics.median(watched / plain for plain, watched in blocks)
    latency = statistics.median(plain for plain, _ in blocks)
    early, late = map(int, output(scratch, *job, "memory").split())
    print(f"{kind}: {latency * 1e9:.0f} ns a message, and {ratio:.3f} times that when recorded;")
    print(f"  {early} kB after 1 million messages, and {late} kB after 10 million")
    return ratio <= 1.05 and late <= 1.01 * early


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        results = [measure(kind, scratch) for kind in LAUNCHERS]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
