"""Lets a suite go on after a test that is stuck in native code, which only the end of its process can end.

pytest forks before it has loaded anything of the user's. The parent stands in for it towards the caller, and the child
runs the tests and keeps a journal of their reports. If hangdog kills the child, a new one repeats those reports and
runs the remaining tests. So there is one report of them all.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import tempfile
import threading
import time
from typing import IO, Any

from hangdog import _channel

_PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
#: The code of a signal that the terminal has sent to the whole process group.
_FROM_THE_KERNEL = 0x80
# Kept, because tests patch these.
_open, _sleep, _exists, _remove = open, time.sleep, os.path.exists, os.remove

journal: IO[bytes] | None = None


def _path(pid: int, kind: str) -> str:
    return os.path.join(_channel.FOLDER, f"{pid}.{kind}")


def read_verdict(pid: int) -> dict[str, str] | None:
    """The `test` that hangdog has found hung in that process, and the `words` of its diagnosis."""
    try:
        with _open(_path(pid, "verdict"), "rb") as file:
            return dict(json.load(file))
    except (OSError, ValueError):
        return None


def take_verdict(pid: int) -> None:
    """Tells the keeper that the test has ended, and waits for `--reset`. The pipe for beats goes if the keeper does."""
    _remove(_path(pid, "verdict"))
    while _exists(_path(pid, "hold")) and _exists(os.environ.get("HANGDOG_BEAT", "")):
        _sleep(0.05)


def write_journal(test: str, entry: object) -> None:
    if journal is not None:
        journal.write(json.dumps([test, entry], default=str).encode() + b"\n")


def read_journal() -> dict[str, list[Any]]:
    entries: dict[str, list[Any]] = {}
    if journal is not None:
        journal.seek(0)
        for test, entry in map(json.loads, journal.read().splitlines()):
            entries.setdefault(test, []).append(entry)
    return entries


def _wait_for(child: int) -> int:
    """Passes signals on to the child until it ends, and gives its status."""
    while True:
        got = signal.sigwaitinfo({signal.SIGCHLD, *_PASSED_ON})
        if got.si_signo != signal.SIGCHLD and got.si_code != _FROM_THE_KERNEL:
            os.kill(child, got.si_signo)
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return status


def _end_as(status: int) -> None:
    if os.WIFSIGNALED(status):
        with contextlib.suppress(OSError):
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))


def split() -> None:
    """Returns only in the process that is to run the tests. xdist replaces its workers itself."""
    global journal
    is_nested = "PYTEST_CURRENT_TEST" in os.environ or "PYTEST_XDIST_WORKER" in os.environ
    if journal is not None or is_nested or threading.active_count() > 1:
        return
    journal = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
    sys.stdout.flush()
    sys.stderr.flush()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, *_PASSED_ON})
    while child := os.fork():
        status, verdict = _wait_for(child), read_verdict(child)
        if verdict is None:
            _end_as(status)
        else:
            write_journal(verdict["test"], verdict["words"])
            take_verdict(child)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
