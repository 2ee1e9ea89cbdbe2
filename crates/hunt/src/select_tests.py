"""Lists a pytest run's tests for `hangdog shrink --pytest`, or runs just the chosen ones in the order given.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import json
import os
from collections.abc import Generator
from typing import Any

import pytest

_CANNOT_BE_TESTED = 125


class _Lister:
    def __init__(self, file: str) -> None:
        self._file = file

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        config = session.config
        root = os.path.relpath(config.rootpath, config.invocation_params.dir)
        listing = {
            "tests": [item.nodeid for item in session.items],
            "places": config.args,
            "root": "" if root == "." else root + "/",
        }
        with open(self._file, "w", encoding="utf-8") as file:
            json.dump(listing, file)


class _Chooser:
    def __init__(self, file: str) -> None:
        with open(file, encoding="utf-8") as chosen:
            self._ids: list[str] = json.load(chosen)

    # The outermost wrapper has the last word, after plugins that shuffle tests or run failed ones first.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        by_id = {item.nodeid: item for item in items}
        yield
        by_id.update((item.nodeid, item) for item in items)
        items[:] = [by_id[test] for test in self._ids if test in by_id]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if len(session.items) < len(self._ids):
            pytest.exit("hangdog: some tests have other ids than when they were listed", _CANNOT_BE_TESTED)


def pytest_configure(config: pytest.Config) -> None:
    # Taken out, so that a pytest which a test starts runs as it always does.
    listing, chosen = os.environ.pop("HANGDOG_LIST_TESTS", None), os.environ.pop("HANGDOG_RUN_TESTS", None)
    plugins = os.environ.get("PYTEST_PLUGINS", "").split(",")
    os.environ["PYTEST_PLUGINS"] = ",".join(plugin for plugin in plugins if plugin != __name__)
    if listing:
        if getattr(config.option, "numprocesses", None):
            raise pytest.UsageError("the order of tests needs one process: add -n 0")
        config.option.collectonly = True
        config.pluginmanager.register(_Lister(listing))
    elif chosen:
        config.pluginmanager.register(_Chooser(chosen))
