"""Tests that are slow in different ways."""

import hashlib
import subprocess
import time


def test_sleeps() -> None:
    start = time.monotonic()
    time.sleep(4)
    assert time.monotonic() - start >= 4


def test_computes() -> None:
    assert len(hashlib.pbkdf2_hmac("sha512", b"secret", b"salt", 5_000_000)) == 64


def test_runs_a_program() -> None:
    assert subprocess.run(["sleep", "4"], capture_output=True, timeout=600, check=False).returncode == 0
