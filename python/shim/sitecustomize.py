"""Runs first in every Python of a job under `hangdog run`. It must never break one, however old.

It hands over to the `sitecustomize` that it hides, and imports the rest of hangdog only in a rank, when pytest or
torch.distributed is imported, when an exception ends the process or one of its threads, or when it forks among threads.
"""

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any  # noqa: F401 (used in type comments, which any Python can parse)

_FOLDER = os.path.dirname(__file__)
_IS_RANK = any(name in os.environ for name in ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"))
_has_reported = False


def _add_plugin(config):
    # type: (Any) -> None
    get_config = config.get_config

    def get_config_with_plugin(*args, **kwargs):
        # type: (*Any, **Any) -> Any
        if os.environ.get("HANGDOG_WATCH") == "fail-test":
            _quietly(_split_off_a_stand_in, None)
        result = get_config(*args, **kwargs)
        _quietly(_register_plugin, result.pluginmanager)
        return result

    config.get_config = get_config_with_plugin


def _split_off_a_stand_in(_):
    # type: (None) -> None
    from hangdog import _stand_in

    _stand_in.split()


def _register_plugin(manager):
    # type: (Any) -> None
    from hangdog import pytest_plugin

    manager.register(pytest_plugin, "hangdog")


def _add_flight_recorder(c10d):
    # type: (Any) -> None
    from hangdog import _flight

    _flight.watch(c10d)


def _report_exception(error):
    # type: (Any) -> None
    from hangdog import _channel

    _channel.send("raised", exception=_channel.describe(error, error.__traceback__))


def _report_last_exception(_):
    # type: (None) -> None
    global _has_reported
    error = getattr(sys, "last_value", None)
    # pytest leaves each failed test's exception there, and reports them itself.
    if error is not None and "hangdog.pytest_plugin" not in sys.modules and not _has_reported:
        _has_reported = True
        _report_exception(error)


def _watch_workers(process):
    # type: (Any) -> None
    """multiprocessing prints a worker's exception itself, and leaves without running `atexit`."""
    bootstrap = process.BaseProcess._bootstrap

    def bootstrap_and_report(worker, *args, **kwargs):
        # type: (Any, *Any, **Any) -> Any
        run = worker.run

        def run_and_report():
            # type: () -> Any
            # A copy of the worker must not hold this function, which cannot be pickled.
            del worker.run
            try:
                return run()
            except Exception as error:
                _quietly(_report_exception, error)
                # Keeps this function out of the traceback that the job prints.
                error.__traceback__ = getattr(error.__traceback__, "tb_next", None)
                raise
            except SystemExit as leaving:
                # As torch's `spawn` does, which keeps the traceback for the parent.
                if leaving.code and leaving.__context__:
                    _quietly(_report_exception, leaving.__context__)
                raise

        _quietly(lambda function: setattr(worker, "run", function), run_and_report)
        return bootstrap(worker, *args, **kwargs)

    process.BaseProcess._bootstrap = bootstrap_and_report


def _quietly(function, argument):
    # type: (Any, Any) -> None
    try:
        function(argument)
    except Exception:
        return


class _AfterImport:
    """A finder that finds nothing itself, but has a function called once a module has been run."""

    def __init__(self, hooks):
        # type: (Any) -> None
        self._hooks = hooks

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        if name not in self._hooks:
            return None
        later = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        hook = self._hooks.pop(name)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None:
            _quietly(lambda loader: self._wrap(loader, name, hook), spec.loader)
        return spec

    def _wrap(self, loader, name, hook):
        # type: (Any, str, Any) -> None
        exec_module = loader.exec_module

        def exec_module_and_hook(module):
            # type: (Any) -> None
            exec_module(module)
            if module.__name__ == name:
                _quietly(hook, module)

        loader.exec_module = exec_module_and_hook


def _install(_):
    # type: (None) -> None
    import hangdog_past

    hooks = {
        "asyncio.base_events": hangdog_past.watch_event_loops,
        "concurrent.futures._base": hangdog_past.watch_futures,
        "_pytest.config": _add_plugin,
        "multiprocessing.process": _watch_workers,
        "torch.distributed.distributed_c10d": _add_flight_recorder,
    }
    sys.meta_path.insert(0, _AfterImport(hooks))
    atexit.register(_quietly, _report_last_exception, None)
    hangdog_past.watch_forks()
    if "HANGDOG_SHOW_LINES" in os.environ:
        import hangdog_lines

        hangdog_lines.install()
    if "threading" in sys.modules:
        _watch_threads(sys.modules["threading"])
    else:
        hooks["threading"] = _watch_threads


def _watch_threads(threading):
    # type: (Any) -> None
    sys.modules["hangdog_past"].watch_threads(threading)
    if "hangdog_lines" in sys.modules:
        sys.modules["hangdog_lines"].follow_threads(threading)
    if _IS_RANK:
        # A rank that has raised waits for its threads before `atexit` runs, and may wait for ever.
        threading._register_atexit(_quietly, _report_last_exception, None)


def _write_each_line(_):
    # type: (None) -> None
    """A killed Python would lose the lines in its buffer. The job's own pipes and files keep their buffering."""
    if str(os.fstat(1).st_ino) in os.environ["HANGDOG_OUTPUT"].split():
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]


def _watch_rank(_):
    # type: (None) -> None
    from hangdog import _last

    _last.wait_on_crash()


def _hand_over():
    # type: () -> None
    ours = sys.modules.pop("sitecustomize")
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    # Last, so that an installed hangdog comes first.
    sys.path.append(os.path.dirname(_FOLDER))
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = ours
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise


if sys.version_info[:2] >= (3, 8):  # noqa: UP036
    _quietly(_install, None)
_quietly(_write_each_line, None)
_hand_over()
if _IS_RANK:
    _quietly(_watch_rank, None)
