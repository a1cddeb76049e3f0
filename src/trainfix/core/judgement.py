"""Decide whether a patch belongs on the installed versions. Nothing here installs one."""

from __future__ import annotations

from trainfix.core import locate
from trainfix.core.declaration import Patch
from trainfix.core.errors import describe
from trainfix.core.gate import Placement, Versions
from trainfix.core.index import Index
from trainfix.core.inner_gates import inner_gates
from trainfix.core.report import (
    FAILED,
    NOT_NEEDED,
    NOT_TESTED,
    OFF,
    PENDING,
    PROBLEMS,
    UNVERIFIED,
    Entry,
)
from trainfix.core.selection import Selection
from trainfix.core.settings import variable


def forecast(index: Index, patch_id: str, selection: Selection, can_probe: bool = False) -> Entry:
    """A patch's entry short of installing it: `pending` means that it should be installed."""
    try:
        patch = index.load(patch_id)
    except Exception as error:
        off = selection.why_off(patch_id, None)
        return Entry(patch_id, OFF if off else FAILED, off or f"cannot load: {describe(error)}")
    off = selection.why_off(patch_id, patch)
    if off:
        return Entry(patch_id, OFF, off, patch.triggered)
    try:
        entry = judge(patch, patch_id in selection.settings.forced, can_probe)
        return (_blocked(index, patch, selection) if entry.state == PENDING else None) or entry
    except Exception as error:
        return Entry(patch_id, FAILED, describe(error))


def _blocked(index: Index, patch: Patch, selection: Selection) -> Entry | None:
    """Alone, a patch may turn a crash into a wrong result. So it waits on all that it needs."""
    seen, queue = {patch.id}, list(patch.needs)
    while queue:
        need = queue.pop()
        if need in seen:
            continue
        seen.add(need)
        index.require([need])
        needed = index.load(need)
        entry = judge(needed, need in selection.settings.forced, can_probe=False)
        off = selection.why_off(need, needed)
        if entry.state in PROBLEMS or (off and entry.state == PENDING):
            return unmet_need(patch, Entry(need, OFF, off) if off else entry)
        if entry.state == PENDING:
            queue += needed.needs
    return None


def unmet_need(patch: Patch, need: Entry) -> Entry:
    state = UNVERIFIED if need.state == UNVERIFIED else FAILED
    return Entry(patch.id, state, f"needs {need.id}, which is {need.state} ({need.reason})")


def judge(patch: Patch, forced: bool, can_probe: bool) -> Entry:
    """Place the installed versions against the patch's gate, whether it is selected or not."""
    versions = locate.versions(patch.affects.packages)
    if versions[patch.library] is None:
        return Entry(patch.id, NOT_NEEDED, f"{patch.library} is not installed")
    here = _spelled(versions)
    if forced:
        return Entry(patch.id, PENDING, f"forced on {here}")
    placement = patch.affects.place(versions)
    if patch.affects.is_untested(versions):
        reason = f"{here} may have the bug, but the patch was tested only on {patch.affects}"
        return Entry(patch.id, NOT_TESTED, f"{reason}; {_how_to_force(patch)}")
    if placement is Placement.OUTSIDE:
        return Entry(patch.id, NOT_NEEDED, f"{here} is outside {patch.affects}")
    if placement is Placement.INSIDE:
        entry = Entry(patch.id, PENDING, f"{here} has the bug")
    else:
        entry = _weigh_evidence(patch, here, can_probe)
    return (_doubt_about_hooks(patch) if entry.state == PENDING else None) or entry


def _doubt_about_hooks(patch: Patch) -> Entry | None:
    """A patch acts differently on either side of a release, and a build can lie between them."""
    for gate in inner_gates(patch):
        if gate.holds_here() is None:
            build = _spelled(locate.versions(gate.packages))
            reason = f"its fix depends on whether {build} is in {gate}, and nothing shows that"
            return Entry(patch.id, UNVERIFIED, f"{reason}; {_how_to_force(patch)}")
    return None


def _how_to_force(patch: Patch) -> str:
    return f"{variable(patch.id)}=force applies it anyway"


def _weigh_evidence(patch: Patch, here: str, can_probe: bool) -> Entry:
    if patch.fingerprint is not None and patch.fingerprint.matches():
        return Entry(patch.id, PENDING, f"{here} has the faulty source")
    lacking = "nothing shows that it has the bug"
    if patch.probe is not None:
        if not can_probe:
            return Entry(patch.id, PENDING, f"{here} will be probed for the bug")
        try:
            if patch.probe():
                return Entry(patch.id, PENDING, f"a probe found the bug in {here}")
            return Entry(patch.id, NOT_NEEDED, f"a probe did not find the bug in {here}")
        except Exception as error:
            lacking = f"its probe raised {describe(error)}"
    reason = f"cannot place {here} against {patch.affects}, and {lacking}"
    return Entry(patch.id, UNVERIFIED, f"{reason}; {_how_to_force(patch)}")


def _spelled(versions: Versions) -> str:
    return " with ".join(
        f"no {package}" if version is None else f"{package} {version or 'of unknown version'}"
        for package, version in versions.items()
    )
