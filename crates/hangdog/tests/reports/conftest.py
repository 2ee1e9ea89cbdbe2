"""Real records of every kind, in which each piece of a user's text tries to be markup."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

HANGDOG = os.environ["HANGDOG"]
NASTY = "<img src=x onerror=alert(1)></pre></code>]]>``` | \\| **[a](b)** @team &amp; \"'\x1b[31m\x08\ufffe"
DEADLINE_SECONDS = 200

RANKS = f"""
import os, signal, threading, hangdog
def exchange():
    threading.Event().wait()  # {NASTY[:28]}
exchange.__code__ = exchange.__code__.replace(co_name={NASTY[:28]!r})
hangdog.beat({NASTY!r})
os.kill(os.getpid(), signal.SIGSTOP) if os.environ["RANK"] == "1" else exchange()
"""
SUITE = f"""
import os, pytest
KEPT = []
@pytest.mark.parametrize("size", [4, 8], ids=["small", {NASTY[:28]!r}])
def test_gather(size):
    KEPT.append(b"x" * (size << 20))
    assert size == 4 or os.environ["HANGDOG_TRIAL"] == "1", {NASTY!r}
"""
FLAKY = 'echo "$NASTY"; echo "::error::$NASTY"; [ $((HANGDOG_TRIAL % 4)) = 0 ]'
HUNTED = 'case "$A $(cat n) $*" in b\\ [5-7]*img*) false; esac'
STRESS = "stress all-gather broadcast --ranks 2 --sizes 8,4K --dtypes f32 --for 200ms"
COMMANDS = {
    "pass": "run -- true",
    "loop": f"run -n 200 -- sh -c '{FLAKY}'",
    "hang": "run -n 2 --ranks 3 --patience 300ms -- python3 ranks.py",
    "chaos": "run --chaos=late:rank1,for=100ms --ranks 2 -- sh -c 'sleep 1; exit $RANK'",
    "slow": "run --timeout 1s -- sleep 50",
    "tests": "run -n 2 -- python3 -m pytest -q -p no:cacheprovider suite.py",
    "error": "run --setup 'echo \"$NASTY\"; false' -- true",
    "stress": STRESS,
    "wrong": "stress all-gather --plant slot-reuse --for 100s",
    "link": "link --hidden 16 --layers 2 --deadline 60s",
    "bisect": "bisect --good HEAD~7 -- sh -c '[ $(cat n) -lt 5 ]'",
    "verify": "verify --before HEAD --after HEAD~7 --below 20% -- sh -c '[ $(cat n) -lt 5 ]'",
    "isolate": "isolate --factor 'A=<img src=x>,b' --factor B=1,2 -- sh -c '[ \"$A\" = b ]'",
    "hunt": f"hunt --good HEAD~7 --factor A=a,b --items items --chaos=none -- sh -c '{HUNTED}' sh {{items}}",
    "shrink": "shrink --items items -- sh -c 'case $* in *img*) false; esac' sh {items}",
}
#: Records that need more than a command.
OTHERS = ["inspect", "running", "killed", "several", "hosts", "devices", "poisoned devices"]
#: Fields whose values are hangdog's own words, and are read as such.
OWN_WORDS = {"event", "kind", "verdict", "certainty", "cause", "outcome", "workload", "dtype", "direction", "side"}
OWN_WORDS |= {"command", "state", "on", "trace", "in_loop", "transport", "shortened_by", "role", "step"}


def hangdog(*arguments: str, folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "NASTY": NASTY}
    return subprocess.run(
        [HANGDOG, *arguments], cwd=folder, env=environment, capture_output=True, text=True, timeout=DEADLINE_SECONDS
    )


@dataclass
class Record:
    kind: str
    folder: Path
    #: What the command that made it printed.
    printed: Any = None
    flags: list[str] = field(default_factory=list)

    def report(self, form: str) -> str:
        done = hangdog("report", str(self.folder), "--format", form, *self.flags)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout


def make(kind: str, line: str, project: Path) -> Record:
    verb, *rest = shlex.split(line)
    done = hangdog(verb, "--json", "--seed", "1", *rest, folder=project)
    assert done.stdout, done.stderr
    printed = json.loads(done.stdout)
    return Record(kind, Path(printed["record"]), printed)


def poisoned(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: poisoned(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [poisoned(inner, key) for inner in value]
    return f"{value}\n\n# {NASTY}\n```\n" if isinstance(value, str) and key not in OWN_WORDS else value


def poison(record: Record, folder: Path) -> Record:
    """A copy in which every string of every file is hostile, so that no new field can escape the tests."""
    shutil.copytree(record.folder, folder)
    for file in [folder / "events.jsonl", *folder.glob("trials/*/*.json")]:
        file.write_text("".join(json.dumps(poisoned(json.loads(line))) + "\n" for line in file.open()))
    return Record(f"poisoned {record.kind}", folder)


def spread(record: Record, folder: Path) -> Record:
    """A loop as if its failures had all run on one host of two, and a trial had been lost on a third."""
    events = [json.loads(line) for line in (record.folder / "events.jsonl").open()]
    for trial in (event for event in events if event["event"] == "trial"):
        trial["hosts"] = ["n1" if trial["verdict"] == "pass" else NASTY]
    events.insert(1, {"event": "lost", "number": 201, "host": "n3", "reason": NASTY})
    (folder / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    return Record("hosts", folder)


def equipped(record: Record, folder: Path) -> Record:
    """A loop as if its failures had all used one card of two, and that card had been read."""
    events = [json.loads(line) for line in (record.folder / "events.jsonl").open()]
    for trial in (event for event in events if event["event"] == "trial"):
        card = {"host": "n1", "name": "GPU 0", "model": "H100", "driver": "570.1", "firmware": "96", "clock_mhz": 1980}
        card["id"] = "GPU-good" if trial["verdict"] == "pass" else "GPU-bad"
        trial["devices"] = [card]
        if "finding" in trial:
            cores = {"stuck": [{"core": "(0,3)", "waypoint": "NSW", "kernel": "reader.cpp"}]}
            troubles = {"faults": ["Xid 79"], "warnings": ["Xid 63"], "throttling": ["heat"]}
            trial["finding"]["devices"] = [{"device": card, "busy_percent": 100, "cores": cores, **troubles}]
            trial["finding"]["device_summary"] = "GPU 0 spins"
    (folder / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    return Record("devices", folder)


def start_stuck(project: Path, name: str) -> tuple[subprocess.Popen[bytes], Record]:
    """A loop that stays in its second trial."""
    job = f"[ $HANGDOG_TRIAL = 1 ] || {{ echo $$ > {name}; exec sleep 1000; }}"
    process = subprocess.Popen([HANGDOG, "run", "-n", "2", "--patience", "1h", "--", "sh", "-c", job], cwd=project)
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (project / name).exists() or not (project / name).read_text():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return process, Record(name, (project / ".hangdog/latest").resolve())


@pytest.fixture(scope="session")
def project(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("project")
    for name, text in [("ranks.py", RANKS), ("suite.py", SUITE), ("items", "a\n<img src=x>\nb\nc\n")]:
        (folder / name).write_text(text)
    commit = 'git -c user.name=a -c user.email=a@example.com commit -qm "$0"'
    script = f"git init -q; for n in $(seq 0 7); do echo $n > n; git add n; {commit}; done"
    subprocess.run(["sh", "-ec", script, NASTY[:28]], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def records(project: Path, tmp_path_factory: pytest.TempPathFactory) -> Any:
    made = {kind: make(kind, line, project) for kind, line in COMMANDS.items()}
    made["several"] = Record("several", make("loop", COMMANDS["loop"], project).folder, flags=["--all"])
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stuck:
        made["inspect"] = make("inspect", f"inspect --patience 100ms {stuck.pid}", project)
    killed, made["killed"] = start_stuck(project, "killed")
    killed.kill()
    killed.wait()
    made["hosts"] = spread(made["loop"], tmp_path_factory.mktemp("hosts"))
    made["devices"] = equipped(made["loop"], tmp_path_factory.mktemp("devices"))
    copies = tmp_path_factory.mktemp("poisoned")
    made |= {f"poisoned {kind}": poison(made[kind], copies / kind) for kind in [*COMMANDS, "devices"]}
    running, made["running"] = start_stuck(project, "running")
    yield made
    running.terminate()
    running.wait()


@pytest.fixture(params=[*COMMANDS, *OTHERS, *(f"poisoned {kind}" for kind in COMMANDS)])
def record(request: pytest.FixtureRequest, records: dict[str, Record]) -> Record:
    return records[request.param]
