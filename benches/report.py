"""Measures how long large records take to render, and to what size. Usage: report.py HANGDOG

Needs a C compiler. Exits 1 if a page takes 2 s or 5 MB.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HANGDOG = str(Path(sys.argv[1]).resolve())
TRIALS, RANKS = 100_000, 1024
JOB = """
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
static void *descend(void *depth) {
    if (depth) descend((char *)depth - 1);
    for (;;) pause();
}
int main(void) {
    pthread_t thread;
    for (long i = 0; i < 3; i++) pthread_create(&thread, 0, descend, (void *)(20 + i));
    if (atoi(getenv("RANK")) == 517) raise(SIGSTOP);
    descend((void *)(30L + atoi(getenv("RANK")) % 7));
}
"""


def record(*arguments: str) -> Path:
    printed = subprocess.run([HANGDOG, "run", "--json", *arguments], capture_output=True, check=False).stdout
    return Path(json.loads(printed)["record"])


def many_trials() -> Path:
    """500 real trials, of which one in five fails or crashes, written over and over."""
    job = "echo trial $HANGDOG_TRIAL; case $HANGDOG_TRIAL in *0) kill -SEGV $$;; *5) exit 3;; esac"
    log = record("-n", "500", "--", "sh", "-c", job) / "events.jsonl"
    events = [json.loads(line) for line in log.read_text().splitlines()]
    real = [event for event in events if event["event"] == "trial"]
    trials = ({**real[index % len(real)], "number": index + 1} for index in range(TRIALS))
    log.write_text("".join(json.dumps(event) + "\n" for event in [events[0], *trials, events[-1]]))
    return log.parent


def many_ranks() -> Path:
    """A real hang of 1,024 processes, each with four threads that are 20 to 36 calls deep."""
    Path("job.c").write_text(JOB)
    subprocess.run(["cc", "-g", "-pthread", "-o", "job", "job.c"], check=True)
    folder = record("--ranks", str(RANKS), "--patience", "2s", "--", "./job")
    scene = json.loads((folder / "trials/1/scene.json").read_text())
    assert len({process["rank"] for process in scene["processes"]}) == RANKS
    return folder


def render(folder: Path, form: str) -> tuple[float, int]:
    """The median seconds of five runs, and the bytes."""
    times, size = [], 0
    for _ in range(5):
        start = time.perf_counter()
        size = len(subprocess.check_output([HANGDOG, "report", folder, "--format", form]))
        times.append(time.perf_counter() - start)
    return statistics.median(times), size


def main() -> int:
    is_met = True
    one = record("--", "true")
    for name, folder in [("1 trial", one), (f"{TRIALS} trials", many_trials()), (f"{RANKS} ranks", many_ranks())]:
        stored = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        print(f"{name}, in a record of {stored / 1e6:.1f} MB")
        for form in ["json", "html", "markdown", "junit", "trace"]:
            seconds, size = render(folder, form)
            print(f"  {form:9}{seconds:7.3f} s{size / 1e3:9.0f} kB")
            is_met &= form != "html" or (seconds < 2 and size < 5e6)
    return 0 if is_met else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        sys.exit(main())
