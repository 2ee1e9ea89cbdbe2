"""Measures `hangdog link` over loopback TCP beside a bare socket loop.

    python3 benches/link/measure.py target/release/hangdog

The two take turns, and the median turn of each counts. It wants two idle cores.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

TURNS = 5


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def hangdog_turn(hangdog: str, folder: str) -> tuple[float, float]:
    cases = json.loads(output(hangdog, "link", "--json", "--deadline=10s", "--dir", folder))["cases"]
    decode, bulk = cases[0], cases[-1]
    return decode["timing"]["p50_us"], min(bulk["gib_per_s_0_to_1"], bulk["gib_per_s_1_to_0"])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        bare = f"{folder}/bare"
        output("cc", "-O2", "-o", bare, str(Path(__file__).with_name("bare_exchange.c")))
        turns = [(*map(float, output(bare).split()), *hangdog_turn(sys.argv[1], folder)) for _ in range(TURNS)]
    bare_us, bare_rate, own_us, own_rate = map(median, zip(*turns))
    print(f"20 KiB, p50 us:   bare {bare_us:6.1f}  hangdog {own_us:6.1f}  {own_us / bare_us:.2f}x (at most 1.25x)")
    print(
        f"160 MiB, GiB/s:   bare {bare_rate:6.2f}  hangdog {own_rate:6.2f}  {own_rate / bare_rate:.2f}x (at least 0.8x)"
    )


if __name__ == "__main__":
    main()
