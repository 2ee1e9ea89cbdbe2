"""Measures how often chaos fires each test race, beside plain runs. Usage: chaos.py HANGDOG [SECONDS [RACE...]]

Needs a C compiler. Each race takes about twice SECONDS, which is 60 unless given.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

HANGDOG = str(Path(sys.argv[1]).resolve())
SECONDS = int(sys.argv[2]) if len(sys.argv) > 2 else 60
JOBS = Path(__file__).resolve().parent.parent / "crates/hangdog/tests/jobs"
RACES = {race: ["./races"] for race in re.findall(r"SCENARIO\((\w+)\)", (JOBS / "races.c").read_text())}
for python_race in re.findall(r"^def (\w+)\(\)", (JOBS / "races.py").read_text(), re.MULTILINE):
    RACES[python_race] = [sys.executable, str(JOBS / "races.py")]


def run(folder: str, race: str, *flags: str) -> Any:
    command = [HANGDOG, "run", "--json", "--patience", "1s", *flags, "--", *RACES[race], race]
    return json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=False).stdout)


def share(summary: Any) -> str:
    trials = sum(summary["counts"].values())
    failures = trials - summary["counts"]["pass"]
    return f"{failures / trials:4.0%} of {trials:<4}"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cc", "-g", "-O1", "-pthread", "-o", "races", JOBS / "races.c"], cwd=folder, check=True)
        print(f"{'race':20}{'plain':14}{'learning':14}{'replayed':14}recipe")
        for race in sys.argv[3:] or RACES:
            plain = run(folder, race, "-n", "100", "--for", f"{SECONDS / 4}s")
            learning = run(folder, race, "--chaos", "--for", f"{SECONDS}s")
            recipe = learning["chaos"].get("recipe")
            replayed = recipe and share(run(folder, race, f"--chaos={recipe}", "-n", "40", "--for", f"{SECONDS / 2}s"))
            print(f"{race:20}{share(plain):14}{share(learning):14}{replayed or '':14}{recipe or 'none'}", flush=True)


main()
