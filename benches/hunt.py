"""Runs the example hunt several times, and says what it got right. Usage: hunt.py [RUNS]

Needs hangdog on PATH, a C compiler and git.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DEMO = Path(__file__).resolve().parent.parent / "examples/hunt/demo"

for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else 5):
    with tempfile.TemporaryDirectory() as folder:
        start, environment = time.monotonic(), dict(os.environ, TMPDIR=folder)
        ran = subprocess.run([DEMO, "--json"], env=environment, capture_output=True, text=True, check=False)
    summary = json.loads(ran.stdout)
    answer, culprit = summary["answer"], ran.stderr.splitlines()[0].split()[-1]
    is_right = {
        "rank": "on rank 2 in" in answer["summary"],
        "ops": answer.get("items") == ["tilize", "all_gather"],
        "settings": answer.get("factors") == {"LAYOUT": "tile", "DOORBELL": "lazy"},
        "commit": answer.get("commits") == [culprit],
    }
    missed = [name for name, holds in is_right.items() if not holds]
    verdict = f"missed {', '.join(missed)}: {answer['summary']}" if missed else "all right"
    print(f"{time.monotonic() - start:4.0f} s, {sum(summary['counts'].values())} trials, {verdict}", flush=True)
