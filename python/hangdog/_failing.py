"""Fails a test that hangdog has found hung, with the diagnosis, and lets the suite go on.

`crates/trial/src/keeper/attempt/hung_test.rs` is the other end.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import atexit
import contextlib
import glob
import os
import signal
import sys
import threading
from collections.abc import Generator
from typing import Any

import pytest

from hangdog import _channel, _stand_in

_SIGNAL = 43


def _raise_the_verdict(_signal: int, _frame: object) -> None:
    __tracebackhide__ = True
    verdict = _stand_in.read_verdict(os.getpid())
    if verdict:
        pytest.fail(verdict["words"])


def _leave(status: int) -> None:
    """A thread that a hung test has left behind would keep the interpreter from ever exiting."""
    if any(not thread.daemon and thread is not threading.main_thread() for thread in threading.enumerate()):
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


class Failing:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._has_failed_one = False
        #: What the tests reported in the processes before this one, which were killed.
        self._earlier = _stand_in.read_journal()
        with contextlib.suppress(ValueError):  # Only the main thread can take a signal.
            signal.signal(_SIGNAL, _raise_the_verdict)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        """The test fails even if it has caught the exception, expects to fail, or was freed by its children's end."""
        report = (yield).get_result()
        verdict = _stand_in.read_verdict(os.getpid())
        if verdict:
            report.outcome, report.longrepr = "failed", verdict["words"]
            vars(report).pop("wasxfail", None)
            self._has_failed_one = True
            _stand_in.take_verdict(os.getpid())

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        """A hook of xdist, whose worker has been killed."""
        for path in glob.glob(os.path.join(glob.escape(_channel.FOLDER), "*.verdict")):
            pid = int(os.path.basename(path).split(".")[0])
            verdict = _stand_in.read_verdict(pid)
            if verdict and crashitem.startswith(verdict["test"]):
                report.longrepr, report.when = verdict["words"], "call"
                _stand_in.take_verdict(pid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if _stand_in.journal is not None and report.nodeid not in self._earlier:
            kept = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
            _stand_in.write_journal(report.nodeid, kept)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items.sort(key=lambda item: item.nodeid not in self._earlier)

    def _reports_of(self, item: pytest.Item) -> Generator[pytest.TestReport, None, None]:
        """A hung test's entries end in its diagnosis, which stands for the phase that it had come to."""
        phases = ["setup", "call", "teardown"]
        for entry in self._earlier[item.nodeid]:
            if isinstance(entry, str):
                phase = phases.pop(0) if phases else "teardown"
                yield pytest.TestReport(item.nodeid, item.location, {}, "failed", entry, phase)  # type: ignore[arg-type]
                if phase != "teardown":
                    yield pytest.TestReport(item.nodeid, item.location, {}, "passed", None, "teardown")
            else:
                report = self._config.hook.pytest_report_from_serializable(config=self._config, data=entry)
                phases = phases[1:] if report.passed else ["teardown"]
                yield report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """Reports a test that has already run, without running it again."""
        if item.nodeid not in self._earlier:
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in self._reports_of(item):
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._has_failed_one:
            threading._register_atexit(lambda: _leave(int(session.exitstatus)))  # type: ignore[attr-defined]
