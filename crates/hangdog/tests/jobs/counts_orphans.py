"""Runs a command, and prints how many of its descendants had not been waited for when it ended."""

import contextlib
import ctypes
import os
import subprocess
import sys

PR_SET_CHILD_SUBREAPER = 36

ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
status, orphans = subprocess.call(sys.argv[1:]), 0
with contextlib.suppress(ChildProcessError):
    while os.wait():
        orphans += 1
print(f"orphans: {orphans}")
sys.exit(status)
