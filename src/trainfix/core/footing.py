"""A run that is under way keeps its footing: the patches that its checkpoint was written with."""

from __future__ import annotations

import contextlib
import weakref
from typing import TYPE_CHECKING, Any, Iterator, Mapping, NamedTuple

from trainfix.core import notices
from trainfix.core.errors import TrainfixError

if TYPE_CHECKING:
    from trainfix.core.declaration import Patch

ORDER, STEPS, LAYOUT = "the order of its data", "its number of steps", "its optimizer's groups"
UPDATES = "its loss and its rates"
# To switch one of these in mid-run would repeat or lose rows, or have the saved state refused.
PLACING = (ORDER, STEPS, LAYOUT)
FOOTINGS = (*PLACING, UPDATES)
FORMAT = 1

Noted = Mapping[str, bool]


class Choice(NamedTuple):
    """What the selection says of an installed patch."""

    why_off: str | None = None
    is_named: bool = False  # by its variable or in apply(), and not just as a default


class _Run:
    def __init__(self, noted: Noted | None) -> None:
        self.noted = noted  # None unless it resumes


installed: dict[str, Patch] = {}  # the patches that have a footing
overruled: dict[str, bool] = {}  # those that the latest resume turned on or off
_runs: list[_Run] = []  # not per thread: a loader may fetch in another
_owners: dict[int, Noted] = {}  # by id, as an owner may be unhashable


@contextlib.contextmanager
def run() -> Iterator[None]:
    """Bracket a trainer's run, which starts afresh unless `resume` is called within."""
    this = _Run(None)
    _runs.append(this)
    _note_the_overruled()
    try:
        yield
    finally:
        notices.flush()
        _runs.remove(this)


def resume(note: Any, *owners: object) -> None:
    """Take up a checkpoint's note, or None: for these objects, or else for the bracketed run."""
    noted = {} if note is None else _patches_in(note)
    for owner in owners:
        if owner is not None:
            with contextlib.suppress(TypeError):  # what has no weak reference is no patch's owner
                weakref.finalize(owner, _owners.pop, id(owner), None)
                _owners[id(owner)] = noted
    if _runs and not owners:
        _runs[-1].noted = noted
    _note_the_overruled(*owners[:1])


def note(owner: object = None) -> dict[str, Any]:
    """What to store with a checkpoint."""
    notices.hear_the_workers()
    return note_of({patch.id: is_on(patch, owner) for patch in installed.values()})


def note_of(noted: Noted) -> dict[str, Any]:
    return {"format": FORMAT, "patches": dict(sorted(noted.items()))}


def is_on(patch: Patch, owner: object = None) -> bool:
    is_selected = patch.choice.why_off is None
    noted = _owners.get(id(owner), _runs[-1].noted if _runs else None)
    if noted is None or patch.footing is None:
        return is_selected
    # Naming a patch says that a checkpoint with no note had it, as an opt-in patch had to be named.
    if patch.choice.is_named and (patch.id not in noted or patch.footing not in PLACING):
        return True
    return noted.get(patch.id, False)


def _note_the_overruled(owner: object = None) -> None:
    overruled.clear()
    for patch in installed.values():
        if is_on(patch, owner) != (patch.choice.why_off is None):
            overruled[patch.id] = is_on(patch, owner)


def _patches_in(note: Any) -> Noted:
    number = note.get("format") if isinstance(note, Mapping) else None
    if type(number) is int and number != FORMAT:
        raise TrainfixError(
            f"the checkpoint's note of its patches has format {number}, and this trainfix reads "
            f"{FORMAT}. Resume with the trainfix that wrote it."
        )
    patches = note.get("patches") if number == FORMAT else None
    if not isinstance(patches, Mapping) or any(type(on) is not bool for on in patches.values()):
        raise TrainfixError("the checkpoint's note of its patches is damaged")
    return dict(patches)
