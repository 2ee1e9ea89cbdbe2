"""Times the diagnosis of a process with 10,000 suspended tasks, beside one with 10. Usage: tasks.py HANGDOG

Exits 1 if it takes more than 2 s, or if like tasks are not shown once.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HANGDOG = str(Path(sys.argv[1]).resolve())
JOB = """
import asyncio, sys

async def take(queue):
    await queue.get()

async def main():
    queue = asyncio.Queue()
    tasks = [asyncio.create_task(take(queue)) for _ in range(int(sys.argv[1]))]
    asyncio.get_running_loop().call_soon(lambda: print("ready", flush=True))
    await asyncio.gather(*tasks)

asyncio.run(main())
"""


def seconds_to_diagnose(count: int) -> float:
    """The median of five runs of `inspect`, each from start to exit."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "job.py").write_text(JOB)
        job = subprocess.Popen([sys.executable, "job.py", str(count)], cwd=scratch, stdout=subprocess.PIPE)
        try:
            assert job.stdout and job.stdout.readline()
            times = []
            for _ in range(5):
                began = time.monotonic()
                command = [HANGDOG, "inspect", "--patience", "100ms", str(job.pid)]
                done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
                times.append(time.monotonic() - began)
                screen = done.stdout + done.stderr
                assert done.returncode == 3 and f"{count} tasks" in screen and screen.count("\n") < 40, screen
            return statistics.median(times)
        finally:
            job.kill()
            job.wait()


def main() -> int:
    few, many = seconds_to_diagnose(10), seconds_to_diagnose(10_000)
    print(f"10 tasks: {few:.2f} s; 10,000 tasks: {many:.2f} s ({many / few:.1f}x)")
    return int(many > 2)


if __name__ == "__main__":
    sys.exit(main())
