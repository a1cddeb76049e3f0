"""What a run is told of the bugs that it met. Each is said once, and several come as one line."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from typing import TYPE_CHECKING, Any, Iterable, NamedTuple

from trainfix.core import data_workers
from trainfix.core.errors import warn

if TYPE_CHECKING:
    from trainfix.core.declaration import Patch

CORRECTED, KEPT, MET, _INFORMED = range(4)
SMALL = 0.01
WAIT_SECONDS = 60.0  # for the run's other corrections; a job that is killed never reaches its exit


class _Notice(NamedTuple):
    patch: Patch
    is_on: bool
    size: str = ""


_waiting: dict[tuple[int, str], _Notice] = {}
_said: set[tuple[int, str]] = set()
_timers: list[Any] = []
_flushing_at_exit: set[int] = set()  # process ids


def corrected(patch: Patch, by: float | None, of: str) -> None:
    size = "" if by is None else f"{_share(by)} of {of}"
    if by is None or abs(by) >= SMALL:
        _add(CORRECTED, _Notice(patch, True, size))
    elif (_INFORMED, patch.id) not in _said:
        _said.add((_INFORMED, patch.id))
        _inform(_corrections([_Notice(patch, True, size)]))


def kept(patch: Patch, is_on: bool) -> None:
    """A checkpoint has overruled the selection, where that matters."""
    _add(KEPT, _Notice(patch, is_on))


def met(patch: Patch) -> None:
    """The run has met the bug of a patch that is off."""
    _add(MET, _Notice(patch, False))


def hear_the_workers() -> None:
    """They say what they did: a worker can outlive the run whose footing it has."""
    for patch, kind in data_workers.heard():
        if kind == CORRECTED:
            patch.trigger()
        else:
            _add(kind, _Notice(patch, kind == KEPT and patch.choice.why_off is not None))


def flush() -> None:
    hear_the_workers()
    while _timers:
        _timers.pop().cancel()
    for kind, words in ((KEPT, _keeping), (CORRECTED, _corrections), (MET, _left_off)):
        keys = [key for key in sorted(_waiting.copy()) if key[0] == kind]
        _said.update(keys)
        due = [notice for notice in (_waiting.pop(key, None) for key in keys) if notice]
        if due:
            warn(words(due))


def forget() -> None:
    """For a process that runs several jobs, each of which is to be told."""
    _waiting.clear()
    _said.clear()


def _add(kind: int, notice: _Notice) -> None:
    key = kind, notice.patch.id
    if key in _said or data_workers.tell_the_parent(notice.patch, kind):
        return
    _waiting[key] = notice
    if _is_a_daemon():
        flush()
    else:
        _flush_later()


def _is_a_daemon() -> bool:
    """A pool's worker is one. It is killed, and never reaches its exit."""
    modules = (sys.modules.get(f"{name}.process") for name in ("multiprocessing", "multiprocess"))
    return any(
        getattr(getattr(module, "_current_process", None), "daemon", False) for module in modules
    )


def _listen_to_the_last_workers() -> None:
    """Each epoch forks new ones, and a plain loop has no other time to hear them."""
    if data_workers.have_news():
        _flush_later()


def _flush_later() -> None:
    if not _timers:
        import logging  # noqa: F401  before `flush` is registered, so that it shuts down after
        import threading

        timer = threading.Timer(WAIT_SECONDS, flush)
        timer.daemon = True
        _timers.append(timer)
        _flush_at_exit()
        with contextlib.suppress(RuntimeError):  # the interpreter is ending, or has no thread left
            timer.start()


def _flush_at_exit() -> None:
    if os.getpid() in _flushing_at_exit:
        return
    _flushing_at_exit.add(os.getpid())
    atexit.register(flush)
    if "multiprocessing.util" in sys.modules:  # its forks run no `atexit`
        sys.modules["multiprocessing.util"].Finalize(None, flush, exitpriority=0)


def _leave_all_to_the_parent() -> None:
    _said.update(_waiting)
    _waiting.clear()
    _timers.clear()


def _corrections(due: list[_Notice]) -> str:
    if len(due) == 1:
        patch, _, size = due[0]
        amount = size and f" The difference is {size}."
        return f"{patch.id} corrected this run. Without trainfix, {patch.unpatched}{amount}"
    named = _listed(notice.patch.id + (notice.size and f" (by {notice.size})") for notice in due)
    return f"{named} corrected this run. `trainfix explain ID` says what goes wrong without each."


def _keeping(due: list[_Notice]) -> str:
    footings = _listed(dict.fromkeys(str(notice.patch.footing) for notice in due))
    states = _listed(f"{notice.patch.id} {'on' if notice.is_on else 'off'}" for notice in due)
    return f"this run keeps {footings} as its checkpoint was written, with {states}."


def _left_off(due: list[_Notice]) -> str:
    named = _listed(f"{notice.patch.id} ({notice.patch.choice.why_off})" for notice in due)
    if len(due) == 1:
        return f"this run met the bug of a patch that is off: {named}. So {due[0].patch.unpatched}"
    return f"this run met the bugs of patches that are off: {named}."


def _listed(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def _share(by: float) -> str:
    return f"{abs(by):.0%}" if abs(by) >= 0.1 else f"{100 * abs(by):.2g}%"


def _inform(message: str) -> None:
    import logging

    from trainfix.core.log import say

    if logging.getLogger("trainfix").isEnabledFor(logging.INFO):
        say(logging.INFO, message)


data_workers.before_the_first_fork.append(_flush_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        after_in_parent=_listen_to_the_last_workers, after_in_child=_leave_all_to_the_parent
    )
