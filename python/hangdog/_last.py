"""Has a rank wait for the keeper's last look when it crashes, fails or leaves its peers.

All three go through one socket. The keeper reads the rank's memory meanwhile, and then lets it go on.
"""

from __future__ import annotations

import os
import sys

from hangdog import _channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

_LONGEST_WAIT_SECONDS = 3.0
_DEEPEST = 256
#: Far above the descriptors that a job counts on.
_LOWEST_DESCRIPTOR = 500
_crash_descriptor = -1


def _connect() -> Any:
    import _socket

    keeper = _socket.socket(_socket.AF_UNIX)
    try:
        keeper.settimeout(_LONGEST_WAIT_SECONDS)
        keeper.connect(os.path.join(_channel.FOLDER, "last"))
    except OSError:
        keeper.close()
        raise
    return keeper


def wait_on_crash() -> None:
    """Points `faulthandler` at a socket that holds only a few writes, so that a crash stays in its handler."""
    global _crash_descriptor
    import _signal  # type: ignore[import-not-found]
    import _socket
    import faulthandler
    import fcntl

    with open("/proc/self/status", "rb") as status:
        caught = int(status.read().split(b"SigCgt:")[1].split()[0], 16)
    # The job's own handler stands, and a virtual machine may need it to run at all.
    if caught >> (_signal.SIGSEGV - 1) & 1:
        return
    keeper = _connect()
    try:
        keeper.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, 1)
        keeper.settimeout(None)
        _crash_descriptor = fcntl.fcntl(keeper.fileno(), fcntl.F_DUPFD_CLOEXEC, _LOWEST_DESCRIPTOR)
    finally:
        keeper.close()
    faulthandler.enable(_crash_descriptor)
    os.register_at_fork(after_in_child=_connect_anew)


def _connect_anew() -> None:
    """A forked child gets a socket of its own, by which the keeper knows who has crashed."""
    import _socket

    try:
        keeper = _connect()
        keeper.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, 1)
        keeper.settimeout(None)
        # The job may have closed ours, and opened something else under that number.
        if os.readlink(f"/proc/self/fd/{_crash_descriptor}").startswith("socket:"):
            os.dup2(keeper.fileno(), _crash_descriptor, inheritable=False)
        keeper.close()
    except OSError:
        pass


def _describe(frame: FrameType, line: int | None) -> dict[str, Any]:
    code = frame.f_code
    return {"name": code.co_name, "filename": code.co_filename, "line": line or 0, "address": id(frame)}


def show(error: BaseException | None, history: Callable[[], bytes]) -> None:
    """Shows the keeper the frames of `error`, or else of the caller, and the rank's calls."""
    import _socket
    import pickle
    import traceback

    places = list(traceback.walk_stack(sys._getframe(1)))
    if error is not None:
        places = list(traceback.walk_tb(error.__traceback__))[::-1]
    main = vars(sys.modules["__main__"])
    frames = [_describe(frame, line) for frame, line in places[:_DEEPEST]]
    if "__file__" in main and not any(frame.f_globals is main for frame, _ in places):
        # The program has run to its end, and only its globals are left.
        frames.append({"name": "<module>", "filename": main["__file__"], "globals": id(main)})
    header = {"has_failed": error is not None, "python": list(sys.version_info[:2]), "frames": frames}
    keeper = _connect()
    try:
        keeper.sendall(pickle.dumps(header, 4) + history(), _socket.MSG_NOSIGNAL)
        keeper.shutdown(_socket.SHUT_WR)
        keeper.recv(1)
    finally:
        keeper.close()
