"""Notes the calls that torch's flight recorder leaves out: the making of groups, and gloo's sends and receives.

Each is given in the form of a recorder's entry. The functions that are wrapped here return before the call waits.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

_ENTRIES = 2000
_MOST_PENDING = 16


class _Call(NamedTuple):
    time_ns: int
    #: The group of a send or a receive, or the name of the group that is made.
    group: str
    op: str
    #: The peer's rank within the group, or the global ranks of the group that is made.
    whom: Any
    #: How many such calls there have been, this one included.
    turn: int
    stack: Any
    work: Callable[[], Any]


_exchanges: collections.deque[_Call] = collections.deque(maxlen=_ENTRIES)
_last_exchanges: dict[tuple[str, str, Any], _Call] = {}
_made: collections.deque[_Call] = collections.deque(maxlen=_ENTRIES)
_unmade: set[int] = set()


def watch_exchanges(torch: Any) -> None:
    for name in ("send", "recv", "recv_anysource"):
        _wrap(torch.distributed.ProcessGroup, name, torch._C._profiler.gather_traceback)


def _wrap(groups: Any, op: str, gather: Callable[..., Any]) -> None:
    start = getattr(groups, op)

    @functools.wraps(start)
    def start_and_note(group: Any, *args: Any, **kwargs: Any) -> Any:
        work = start(group, *args, **kwargs)
        try:
            if args[0][0].is_cpu:
                key = (group.group_name, op, None if op == "recv_anysource" else args[1])
                last = _last_exchanges.get(key)
                turn = last.turn + 1 if last else 1
                call = _Call(time.time_ns(), *key, turn, gather(True, False, False), weakref.ref(work))
                _exchanges.append(call)
                _last_exchanges[key] = call
        except Exception:
            pass
        return work

    setattr(groups, op, start_and_note)


def begin_group(torch: Any, name: str, ranks: list[int]) -> int:
    """Notes that a group is being made, and gives the number to pass to `end_group`."""
    turn = _made[-1].turn + 1 if _made else 1
    stack = torch._C._profiler.gather_traceback(True, False, False)
    _made.append(_Call(time.time_ns(), str(name), "new_group", list(ranks), turn, stack, lambda: None))
    _unmade.add(turn)
    return turn


def end_group(turn: int) -> None:
    _unmade.discard(turn)


def count() -> int:
    """How many sends and receives have been begun."""
    return sum(call.turn for call in list(_last_exchanges.values()))


def forget() -> None:
    """The names of groups start again with each default group."""
    for calls in (_exchanges, _last_exchanges, _made):
        calls.clear()


def _is_pending(call: _Call) -> bool:
    work = call.work()
    with contextlib.suppress(Exception):
        return work is not None and call.whom is not None and not work.is_completed()
    return False


def _entry(call: _Call) -> dict[str, Any]:
    entry = {"record_id": call.time_ns, "time_created_ns": call.time_ns}
    if call.op == "new_group":
        made = {"makes": call.group, "members": call.whom, "collective_seq_id": call.turn}
        return {**entry, **made, "profiling_name": "gloo:new_group", "retired": call.turn not in _unmade}
    name = "recv ?" if call.whom is None else f"{call.op} {'->' if call.op == 'send' else '<-'}{call.whom}"
    exchange = {"process_group": [call.group], "is_p2p": True, "turn": call.turn}
    return {**entry, **exchange, "profiling_name": f"gloo:{name}", "retired": not _is_pending(call)}


def latest() -> list[dict[str, Any]]:
    """The sends and receives that may be unfinished, and the last with each peer."""
    pending = [call for call in list(_exchanges) if _is_pending(call)][-_MOST_PENDING:]
    calls = {call.time_ns: call for call in (*pending, *list(_last_exchanges.values()))}
    return [_entry(call) for _, call in sorted(calls.items())]


def history(torch: Any) -> list[dict[str, Any]]:
    """Every call that is still known, with the frames that it was made from."""
    calls = [*list(_made), *list(_exchanges)]
    stacks = torch._C._profiler.symbolize_tracebacks([call.stack for call in calls])
    return [{**_entry(call), "frames": frames} for call, frames in zip(calls, stacks)]
