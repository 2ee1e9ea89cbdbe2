"""Measures how often chaos fires each test race, beside plain runs, and whether it names the right two lines.

Usage: chaos.py HANGDOG [SECONDS [RACE...]]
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

#: For each race, text from the lines that are right for one side, and for the other.
SIDES = {
    "lost_wakeup": (["pthread_cond_wait(&bell"], ["pthread_cond_signal(&bell)"]),
    "lock_order": (["pthread_mutex_lock(is_reversed"], ["pthread_mutex_lock(is_reversed"]),
    "thread_start": (["table = 1"], ["require(table"]),
    "lost_update": (["values[0] = seen + 1"], ["int seen = page", "values[0] = seen + 1"]),
    "torn_read": (["values[1] = round", "values[0] = round"], ["values[0] != page->values[1]"]),
    "early_connect": (["!listen(end"], ["!connect(end"]),
    "early_teardown": (["the buffer is gone"], ["values[0] = 0"]),
    "overrun": (["a slot was overwritten"], ["values[chunk % 32] = chunk;"]),
    "both_replicas": (["values[rank] = round"], ["values[1] != round"]),
    "one_step_of_many": (["values[0] = seen + 1"], ["values[0]++"]),
    "check_then_pause": (["pause();"], ["kill(getppid()", "is_told = signal"]),
    "early_publish": (["published = &is_ready"], ["published != NULL"]),
    "double_close": (["close((long)file)"], ['open("/dev/zero"']),
    "fork_with_lock": (["table++; pthread_mutex_unlock"], ["fork() == 0) _exit"]),
    "flag_before_data": (["page[1] = 42"], ["page[1] == 42"]),
    "look_then_make": (["os.mkdir(cache)"], ["os.path.exists(cache)", "os.mkdir(cache)"]),
    "rewritten_in_place": (["file.write(", 'open(state.name, "w")'], ["file.read()"]),
    "cleared_too_late": (["bell.clear()"], ["bell.set()"]),
}


def named(race: str, found: Any) -> str:
    """The two lines, and whether they are the right ones."""
    frames = [found[side]["stack"][0] for side in ("window", "intruder") if found and found[side]["stack"]]
    if len(frames) < 2 or not all("line" in frame for frame in frames):
        return "none"
    source = (JOBS / ("races.c" if RACES[race] == ["./races"] else "races.py")).read_text().splitlines()
    texts = [source[frame["line"] - 1] if "races." in frame["file"] else "" for frame in frames]
    is_right = any(
        all(any(part in text for part in side) for text, side in zip(order, SIDES[race]))
        for order in (texts, texts[::-1])
    )
    return f"{'right' if is_right else 'wrong'} {frames[0]['line']},{frames[1]['line']}"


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
        print(f"{'race':20}{'plain':14}{'learning':14}{'replayed':14}{'sides':15}recipe")
        for race in sys.argv[3:] or RACES:
            plain = run(folder, race, "-n", "100", "--for", f"{SECONDS / 4}s")
            learning = run(folder, race, "--chaos", "--for", f"{SECONDS}s")
            recipe = learning["chaos"].get("recipe")
            replayed = recipe and share(run(folder, race, f"--chaos={recipe}", "-n", "40", "--for", f"{SECONDS / 2}s"))
            rates = f"{share(plain):14}{share(learning):14}{replayed or '':14}"
            print(f"{race:20}{rates}{named(race, learning['chaos'].get('race')):15}{recipe or 'none'}", flush=True)


main()
