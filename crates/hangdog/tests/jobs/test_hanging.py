"""A suite with two tests that hang among others."""

import ctypes
import pathlib
import subprocess
import threading


def test_first():
    with open("runs", "a") as runs:
        runs.write("first\n")


def test_waits_for_its_child():
    child = subprocess.Popen(["python3", "-c", "import threading; threading.Event().wait()"])
    pathlib.Path("child").write_text(str(child.pid))
    threading.Event().wait()


def test_fails():
    assert len("four") == 5, "its own message"


def test_is_stuck_in_native_code():
    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)


def test_last():
    assert not pathlib.Path(f"/proc/{pathlib.Path('child').read_text()}/fd/1").exists()
