"""`hangdog.stress`: the command of that name, from inside a test."""

from __future__ import annotations

import inspect
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from hangdog._program import find_program


class StressFailure(AssertionError):
    """The library gave wrong data, failed or hung. `report` is what `--json` prints."""

    def __init__(self, report: dict[str, Any]) -> None:
        finding = report["findings"][0]
        lines = [f"{finding['verdict']}: {finding['summary']}"]
        for culprit in finding.get("culprits", [])[:1]:
            frames = [frame for frame in reversed(culprit["stack"]) if frame.get("python")]
            lines += [f'  File "{frame["file"]}", line {frame.get("line")}, in {frame["function"]}' for frame in frames]
        super().__init__("\n".join([*lines, f"record: {report['record']}", f"again:  {report['rerun']}"]))
        self.report = report


def backend_of(adapter: type) -> str:
    """How another interpreter finds the class."""
    if "<locals>" in adapter.__qualname__:
        raise ValueError(
            f"{adapter.__qualname__} must be defined at the top of a module, for other processes to import"
        )
    module = sys.modules[adapter.__module__]
    # pytest can give a test module a name under which nobody else could import it.
    is_in_package = os.path.exists(os.path.join(os.path.dirname(inspect.getfile(module)), "__init__.py"))
    where = module.__name__ if is_in_package and module.__name__ != "__main__" else inspect.getfile(module)
    return f"python:{where}:{adapter.__qualname__}"


def stress(
    adapter: type,
    *,
    ranks: int | None = None,
    workloads: Sequence[str] = (),
    sizes: Sequence[int | str] = (),
    dtypes: Sequence[str] = (),
    plan: str | os.PathLike[str] | None = None,
    preset: str | None = None,
    duration: str | None = None,
    rounds: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    patience: str | None = None,
    synchronised: bool = False,
    options: Sequence[str] = (),
) -> dict[str, Any]:
    """Stresses `adapter` in `ranks` new processes, and returns the JSON report if it passes.

    The arguments are those of `hangdog stress`; `duration` is `--for`, and `options` takes any others.
    Raises `StressFailure` on a finding, and `RuntimeError` if the run could not be made.
    """
    __tracebackhide__ = True
    if "HANGDOG_STRESS_WORKER" in os.environ:
        raise RuntimeError("hangdog.stress was called while its ranks imported the adapter: call it from a function")

    def listed(items: Sequence[int | str]) -> str | None:
        return items if isinstance(items, str) else ",".join(map(str, items)) or None

    flags = {
        "backend": backend_of(adapter),
        "python": sys.executable,
        "ranks": ranks,
        "sizes": listed(sizes),
        "dtypes": listed(dtypes),
        "plan": plan and os.fspath(plan),
        "preset": preset,
        "for": duration,
        "rounds": rounds,
        "seed": seed,
        "device": device,
        "patience": patience,
    }
    command = [find_program(), "stress", "--json", *([workloads] if isinstance(workloads, str) else workloads)]
    command += [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
    command += [*(["--synchronised"] if synchronised else []), *options]
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path)))
    ended = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    report: dict[str, Any] = json.loads(ended.stdout or "{}")
    if report.get("findings"):
        raise StressFailure(report)
    if ended.returncode != 0:
        raise RuntimeError(ended.stderr.decode(errors="replace").strip() or f"hangdog ended with {ended.returncode}")
    return report
