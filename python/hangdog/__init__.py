"""Marks of progress for a job under hangdog, which do nothing anywhere else; and `stress`, for tests.

PYTEST_DONT_REWRITE
"""

from hangdog._beats import beat, step

# Not `typing`'s, which would add to the start of every watched process.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from hangdog._stress_api import StressFailure, stress

__all__ = ["StressFailure", "beat", "step", "stress"]


def __getattr__(name: str) -> object:
    if name not in ("StressFailure", "stress"):
        raise AttributeError(f"module 'hangdog' has no attribute {name!r}")
    from hangdog import _stress_api

    return getattr(_stress_api, name)
