"""Measures what ten times as many trials, tests, records, commits and so on cost. Usage: growth.py HANGDOG

Exits 1 if any costs more than 15 times as much processor time.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

HANGDOG = str(Path(sys.argv[1]).resolve())
HANG = Path(__file__).resolve().parents[1] / "crates/hangdog/tests/records/0.1.0/hang/events.jsonl"
START, *LATER = (json.loads(line) for line in HANG.read_text().splitlines())
#: Two passes and a hang.
TRIALS = [event for event in LATER if event["event"] == "trial"]
JOB = START["arguments"][START["arguments"].index("--") :]


def write_record(trials: Iterable[dict[str, Any]], copy: int = 1) -> None:
    folder = Path(f".hangdog/20260101-000000-run-{copy:03}")
    folder.mkdir(parents=True)
    with (folder / "events.jsonl").open("w") as log:
        print(json.dumps(START), file=log)
        for number, trial in enumerate(trials, 1):
            print(json.dumps({**trial, "number": number}), file=log)
        print(json.dumps(LATER[-1]), file=log)


def loop(count: int) -> list[str]:
    return ["run", "-n", str(count), "--", "true"]


def report(count: int) -> list[str]:
    write_record(TRIALS[index % 3] for index in range(count))
    return ["report", "--format", "html"]


def resume(count: int) -> list[str]:
    report(count)
    return ["run", "--resume", "-n", str(count + 1), *JOB]


def tests(count: int) -> list[str]:
    runs = [{"id": f"test_a.py::test_{index}", "verdict": "pass" if index % 50 else "fail"} for index in range(count)]
    write_record([{**TRIALS[0], "tests": runs}] * 10)
    return ["report", "--format", "junit"]


def records(count: int) -> list[str]:
    for copy in range(count):
        write_record(TRIALS * 10, copy)
    return ["list"]


def pooled(count: int) -> list[str]:
    records(count)
    return ["report", "--all"]


def profiles(count: int) -> list[str]:
    tables = (f"[profile.p{index}]\npatience = '2m'\ncommand = './job {index}'\n" for index in range(count))
    Path("hangdog.toml").write_text("".join(tables))
    return ["run", "--profile", "p0", "--print-command"]


def commits(count: int) -> list[str]:
    commit = "commit refs/heads/main\ncommitter a <a@example.invalid> 1 +0000\ndata 0\nM 644 inline n\ndata 7\n{:7}\n"
    history = "".join(map(commit.format, range(count + 1)))
    script = "git init -qb main && git fast-import --quiet && git reset -q --hard"
    subprocess.run(script, shell=True, input=history, text=True, check=True)
    return ["bisect", "--seed=1", f"--good=HEAD~{count}", "--", "sh", "-c", f"[ $(cat n) -lt {count * 0.618:.0f} ]"]


def items(count: int) -> list[str]:
    Path("items").write_text("".join(f"op{index}\n" for index in range(count)))
    job = f"[ $(grep -cx -e op{count // 3} -e op{count // 2} $0) != 2 ]"
    return ["shrink", "--seed=1", "--items=items", "--", "sh", "-c", job, "{items_file}"]


def factors(count: int) -> list[str]:
    flags = [f"--factor=F{index}=a,b,c" for index in range(count)]
    return ["isolate", "--seed=1", "--failing=F0=b,F2=c", *flags, "--", "sh", "-c", "[ $F0$F2 != bc ]"]


def cost(prepare: Callable[[int], list[str]], count: int) -> float:
    """Processor seconds, its children's included."""
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        process = subprocess.Popen([HANGDOG, *prepare(count)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode in (0, 3), process
        return usage.ru_utime + usage.ru_stime


def main() -> int:
    worst = 0.0
    usual = [(loop, 300), (report, 10_000), (resume, 10_000), (tests, 10_000), (records, 100), (pooled, 100)]
    for prepare, count in [*usual, (profiles, 1000), (commits, 1000), (items, 1000), (factors, 3)]:
        few, many = cost(prepare, count), cost(prepare, 10 * count)
        print(f"{prepare.__name__:9}{count:6}: {few:.3f} s; ten times as many: {many:.3f} s ({many / few:.1f}x)")
        worst = max(worst, many / few)
    return int(worst > 15)


if __name__ == "__main__":
    sys.exit(main())
