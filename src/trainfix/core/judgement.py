"""Decide whether a patch belongs on the installed versions. Nothing here installs one."""

from __future__ import annotations

import contextlib

from trainfix.core import locate
from trainfix.core.declaration import Patch
from trainfix.core.errors import describe
from trainfix.core.gate import Placement, Versions
from trainfix.core.index import Index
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

DUE = "due"  # it should be installed. No report has this state: see as_reported()
STANDBY = "standby"  # it is off, and should be installed. Nor this one: see for_installing()


def as_reported(verdict: Entry) -> Entry:
    """A patch that is due is `pending` until it is installed."""
    return Entry(verdict.id, PENDING, verdict.reason) if verdict.state == DUE else verdict


def decide(index: Index, patch_id: str, selection: Selection, can_probe: bool = False) -> Entry:
    """Whether a patch is due, given the selection, the versions and the patches that it needs."""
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
        return (_blocked(index, patch_id, selection) if entry.state == DUE else None) or entry
    except Exception as error:
        return Entry(patch_id, FAILED, describe(error))


def for_installing(index: Index, patch_id: str, selection: Selection, can_probe: bool) -> Entry:
    """As `decide`, but it tells apart a patch that is off and stands by."""
    verdict = decide(index, patch_id, selection, can_probe)
    with contextlib.suppress(Exception):  # what is off fails nobody
        if verdict.state == OFF and selection.lets_stand_by(index.load(patch_id)):
            is_due = judge(index.load(patch_id), False, can_probe).state == DUE
            if is_due and not _blocked(index, patch_id, selection):
                return Entry(patch_id, STANDBY, verdict.reason)
    return verdict


def _blocked(index: Index, asker: str, selection: Selection) -> Entry | None:
    """Alone, a patch may turn a crash into a wrong result. So it waits on all that it needs."""
    blockers: list[Entry] = []

    def needs_here(patch_id: str) -> tuple[str, ...]:
        """What a need itself needs counts only where it is due."""
        needed = index.load(patch_id)
        if patch_id != asker:
            if selection.predates(index.load(asker), needed):
                return ()
            entry = judge(needed, patch_id in selection.settings.forced, can_probe=False)
            off = selection.why_off(patch_id, needed)
            if entry.state in PROBLEMS or (off and entry.state == DUE):
                blockers.append(Entry(patch_id, OFF, off) if off else entry)
            if off or entry.state != DUE:
                return ()
        index.require(needed.needs)
        return needed.needs

    index.walk(asker, needs_here, set())
    return unmet_need(asker, blockers[-1]) if blockers else None


def unmet_need(patch_id: str, need: Entry) -> Entry:
    state = UNVERIFIED if need.state == UNVERIFIED else FAILED
    return Entry(patch_id, state, f"needs {need.id}, which is {need.state} ({need.reason})")


def judge(patch: Patch, forced: bool, can_probe: bool) -> Entry:
    """Place the installed versions against the patch's gate, whether it is selected or not."""
    versions = locate.versions(patch.affects.packages)
    if versions[patch.library] is None:
        return Entry(patch.id, NOT_NEEDED, f"{patch.library} is not installed")
    here = _spelled(versions)
    if forced:
        return Entry(patch.id, DUE, f"forced on {here}")
    placement = patch.affects.place(versions)
    if patch.affects.is_untested(versions):
        reason = f"{here} may have the bug, but the patch was tested only on {patch.affects}"
        return Entry(patch.id, NOT_TESTED, f"{reason}; {_how_to_force(patch)}")
    if placement is Placement.OUTSIDE:
        return Entry(patch.id, NOT_NEEDED, f"{here} is outside {patch.affects}")
    if placement is Placement.INSIDE:
        entry = Entry(patch.id, DUE, f"{here} has the bug")
    else:
        entry = _weigh_evidence(patch, here, can_probe)
    return (_doubt_about_hooks(patch) if entry.state == DUE else None) or entry


def _doubt_about_hooks(patch: Patch) -> Entry | None:
    """A patch acts differently on either side of a release, and a build can lie between them."""
    for gate in patch.inner_gates:
        if gate.holds_here() is None:
            build = _spelled(locate.versions(gate.packages))
            reason = f"its fix depends on whether {build} is in {gate}, and nothing shows that"
            return Entry(patch.id, UNVERIFIED, f"{reason}; {_how_to_force(patch)}")
    return None


def _how_to_force(patch: Patch) -> str:
    return f"{variable(patch.id)}=force applies it anyway"


def _weigh_evidence(patch: Patch, here: str, can_probe: bool) -> Entry:
    if patch.fingerprint is not None and patch.fingerprint.matches():
        return Entry(patch.id, DUE, f"{here} has the faulty source")
    lacking = "nothing shows that it has the bug"
    if patch.probe is not None:
        if not can_probe:
            return Entry(patch.id, DUE, f"{here} will be probed for the bug")
        try:
            if patch.probe():
                return Entry(patch.id, DUE, f"a probe found the bug in {here}")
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
