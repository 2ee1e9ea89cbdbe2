"""Marks of progress for a job that runs under `hangdog run`. They do nothing anywhere else.

PYTEST_DONT_REWRITE
"""

from hangdog._beats import beat, step

__all__ = ["beat", "step"]
