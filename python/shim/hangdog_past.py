"""Hooks that notice a fork among threads, and an exception that ends a thread or a task and not the process.

Each only calls what it stands before. Nothing more is imported until there is something to tell.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any  # noqa: F401 (used in type comments, which any Python can parse)

_MOST_THREADS = 16
# A folder of /proc/self/task has two links of its own, and one for each thread.
_LINKS_OF_ONE_THREAD = 3
_at_fork = {}  # type: dict[int, Any]
# Kept, because tests patch these.
_stat, _open, _read, _close = os.stat, os.open, os.read, os.close


def _report(who, error, is_unread=False):
    # type: (str, Any, bool) -> None
    try:
        from hangdog import _past

        _past.report_death(who, error, is_unread)
    except Exception:
        return


def watch_threads(threading):
    # type: (Any) -> None
    """`threading.excepthook` is the job's to replace, so this stands before what calls it."""
    make_hook = threading._make_invoke_excepthook

    def make_reporting_hook():
        # type: () -> Any
        hook, report, exc_info = make_hook(), _report, sys.exc_info

        def report_and_hook(thread):
            # type: (Any) -> None
            hook(thread)
            report('thread "' + thread.name + '"', exc_info()[1])

        return report_and_hook

    threading._make_invoke_excepthook = make_reporting_hook


def watch_futures(base):
    # type: (Any) -> None
    set_exception = base.Future.set_exception

    def set_exception_and_report(self, exception):
        # type: (Any, Any) -> None
        set_exception(self, exception)
        _report("a pool's task", exception)

    base.Future.set_exception = set_exception_and_report


def watch_event_loops(base_events):
    # type: (Any) -> None
    """asyncio tells this handler of a callback that raised, and of a task that is freed with its exception unread."""
    handle = base_events.BaseEventLoop.call_exception_handler

    def report_and_handle(self, context):
        # type: (Any, Any) -> Any
        is_task = "future" in context
        _report("a task" if is_task else "a callback", context.get("exception"), is_task)
        return handle(self, context)

    base_events.BaseEventLoop.call_exception_handler = report_and_handle


def _stack(frame):
    # type: (Any) -> Any
    stack = []
    while frame is not None:
        stack.append((frame.f_code, frame.f_lineno))
        frame = frame.f_back
    return stack


def _before_fork():
    # type: () -> None
    """Makes no call that lets another thread run, so that the fork finds the locks as it would have."""
    try:
        own = sys.modules["_thread"].get_ident()
        frames = sys._current_frames()
        stack = _stack(frames.pop(own).f_back)
        _at_fork[own] = stack, [(ident, _stack(frames[ident])) for ident in list(frames)[:_MOST_THREADS]]
    except Exception:
        return


def _after_fork():
    # type: () -> None
    """Runs in the parent. In the child, an import could wait for the lock of a thread that was not copied."""
    try:
        stack, others = _at_fork.pop(sys.modules["_thread"].get_ident())
        count = max(_stat("/proc/self/task").st_nlink - _LINKS_OF_ONE_THREAD, len(others))
        if count == 0:
            return
        file = _open("/proc/thread-self/children", os.O_RDONLY)
        try:
            child = int(b"".join(iter(lambda: _read(file, 4096), b"")).split()[-1])
        finally:
            _close(file)
        from hangdog import _past

        threads = getattr(sys.modules.get("threading"), "_active", {})
        named = [(getattr(threads.get(ident), "name", "?"), frames) for ident, frames in others]
        _past.report_fork(child, count, stack, named)
    except Exception:
        return


def watch_forks():
    # type: () -> None
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork)
