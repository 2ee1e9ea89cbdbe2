"""Tells the keeper which test is running, how it ended, and how much memory it left behind. Adds `--hangdog`.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
import threading
from collections.abc import Generator
from typing import Any

import pytest

from hangdog import _channel

_LONGEST_ID = 900
# Kept, because tests patch these.
_open, _read, _close = os.open, os.read, os.close
_all_threads = threading.enumerate


def _thread_ids() -> set[int | None]:
    return {getattr(thread, "native_id", None) for thread in _all_threads()}


def _memory_bytes() -> int:
    """Anonymous memory, swapped or not: a leak that is paged out is still a leak."""
    try:
        file = _open("/proc/self/status", os.O_RDONLY)
        try:
            status = _read(file, 8192)
        finally:
            _close(file)
    except OSError:
        return 0
    return 1024 * sum(map(int, re.findall(rb"(?:RssAnon|RssShmem|VmSwap):\s*(\d+)", status)))


def _repeat_of(item: pytest.Item) -> str | None:
    """The id without the counter that pytest-repeat adds to it."""
    if "__pytest_repeat_step_number" not in getattr(getattr(item, "callspec", None), "params", ()):
        return None
    return re.sub(r"-\d+-\d+(?=\]$)|\[\d+-\d+\]$", "", item.nodeid)[:_LONGEST_ID]


class _Reporter:
    def __init__(self) -> None:
        self._outcome = "skipped"
        self._threads_before: set[int | None] = set()

    def _tell_of_new_threads(self, item: pytest.Item) -> None:
        for tid in _thread_ids() - self._threads_before - {None}:
            _channel.send("left", tid=tid, test=item.nodeid[:_LONGEST_ID])

    def _enter(self, item: pytest.Item, phase: str, **fields: object) -> None:
        _channel.send("test", test=item.nodeid[:_LONGEST_ID], phase=phase, **fields)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Lists the tests, so that the record can say which of them never ran. xdist's workers all have the same."""
        draft = os.path.join(_channel.FOLDER, f"{os.getpid()}.tests")
        with contextlib.suppress(OSError):
            with open(draft, "w", encoding="utf-8", errors="replace") as file:
                file.writelines(item.nodeid[:_LONGEST_ID] + "\n" for item in session.items)
            os.rename(draft, os.path.join(_channel.FOLDER, "collected.tests"))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._outcome = "skipped"
        self._threads_before = _thread_ids()
        self._enter(item, "setup", repeat_of=_repeat_of(item), memory_bytes=_memory_bytes())
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._enter(item, "call")
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._enter(item, "teardown")
        yield

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> None:
        """A hook of pytest-timeout, which goes on to set its own timer since this returns nothing."""
        _channel.send("deadline", seconds=settings.timeout)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self, item: pytest.Item) -> None:
        _channel.send("deadline", seconds=None)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        result = yield
        if result.excinfo is not None:
            return
        report = result.get_result()
        if report.failed:
            self._outcome = "failed"
            raised = call.excinfo
            _channel.send("failed", exception=raised and _channel.describe(raised.value, raised.tb))
        elif report.passed and call.when == "call":
            self._outcome = "passed"
        if call.when == "teardown":
            self._tell_of_new_threads(item)
            self._enter(item, "after", outcome=self._outcome, memory_bytes=_memory_bytes())


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("hangdog")
    group.addoption("--hangdog", action="store_true", help="fail each hung test with its diagnosis, and go on")
    group.addoption("--hangdog-patience", metavar="DUR", help="how long a test may show no progress, such as 10s")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    """With `--hangdog`, starts this very command again under `hangdog watch`."""
    if not config.getoption("hangdog") or _channel.FOLDER:
        return
    from hangdog._program import find_program

    try:
        program = find_program()
    except FileNotFoundError as error:
        raise pytest.UsageError(f"--hangdog: {error}") from None
    patience = config.getoption("hangdog_patience")
    watch = [program, "watch", "--then", "fail-test", *([f"--patience={patience}"] if patience else []), "--"]
    command = [sys.executable, *getattr(sys, "orig_argv", ["", *sys.argv])[1:]]
    capture = config.pluginmanager.getplugin("capturemanager")
    if capture:
        capture.stop_global_capturing()
    os.execv(program, watch + command)


def pytest_configure(config: pytest.Config) -> None:
    # The tests of a pytest that a test has started may well be meant to fail.
    is_nested = "PYTEST_CURRENT_TEST" in os.environ
    if _channel.FOLDER and not is_nested:
        config.pluginmanager.register(_Reporter())
        if os.environ.get("HANGDOG_WATCH") == "fail-test":
            from hangdog._failing import Failing

            config.pluginmanager.register(Failing(config))
