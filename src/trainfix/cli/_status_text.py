"""`status` as text: an overview, or with --all every patch and fault."""

from __future__ import annotations

import collections
import os
import platform
from typing import Iterator, Mapping, Sequence

import trainfix
from trainfix.cli import _faults, _overview
from trainfix.cli._survey import Survey
from trainfix.cli._terminal import BOLD, GREEN, RED, YELLOW, show, show_lines, wrapped
from trainfix.core.bug import SYMPTOMS, Bug
from trainfix.core.report import (
    APPLIED,
    BY_IMPORTANCE,
    NOT_NEEDED,
    NOT_TESTED,
    OFF,
    PENDING,
    PROBLEMS,
    Entry,
)
from trainfix.core.settings import PLUGINS, asks_for_plugins

_ENABLE = {
    True: "enable is on: every process of this Python is patched",
    False: "enable is off: a job is patched only by `trainfix run`, or by apply()",
    None: "enable is in doubt: trainfix.pth is not this copy's; run `trainfix enable` again",
}
_HEADINGS = {
    APPLIED: ("applied", GREEN),
    PENDING: ("pending: patched as the library is imported", BOLD),
    NOT_TESTED: ("not-tested: left alone, on a release older than any that was run", YELLOW),
}


def show_survey(found: Survey, everything: bool) -> None:
    by_state = collections.defaultdict(list)
    for entry in found.entries:
        is_moot = entry.state == OFF and found.has_bug[entry.id] is False
        by_state[NOT_NEEDED if is_moot else entry.state].append(entry)
    opening = list(_installation(found))
    for state in PROBLEMS:
        opening += _reasons(state, RED, by_state[state])
    show_lines(opening)
    if not everything:
        _show_overview(found, by_state, len(opening))
        return
    _show_faults(found)
    for heading, entries in _by_reason(found, by_state[OFF]).items():
        _show_patches(found, heading, YELLOW, entries)
    for state, (heading, style) in _HEADINGS.items():
        _show_patches(found, heading, style, by_state[state])
    show_lines(_reasons(NOT_NEEDED, BOLD, by_state[NOT_NEEDED]))


def _show_overview(found: Survey, by_state: Mapping[str, list[Entry]], shown: int) -> None:
    def findings(*states: str) -> list[_overview.Finding]:
        entries = [entry for state in states for entry in by_state[state]]
        patches = [(found.patches[e.id], e) for e in entries if e.id in found.findings]
        return [_overview.Finding(p, found.setup_of(p), _notes(found, e)) for p, e in patches]

    left = findings(OFF, NOT_TESTED)
    for fault in found.faults:
        notes = ["no patch"] if found.is_sure_of(fault) else ["maybe", "no patch"]
        left.append(_overview.Finding(fault, found.setup_of(fault), notes))
    counts = [f"{len(by_state[state])} {state}" for state in BY_IMPORTANCE if by_state[state]]
    ending = [
        "",
        *wrapped(f"Patches: {', '.join(counts)}. --all lists each.", hang=0),
        *wrapped(_overview.CHECK_THE_JOB, hang=0),
    ]
    lines = _overview.overview(left, findings(APPLIED, PENDING), shown + 1 + len(ending))
    show_lines(["", *lines, *ending] if lines else ending)


def _notes(found: Survey, entry: Entry) -> list[str]:
    if entry.state == NOT_TESTED:
        return [_overview.NOT_TESTED]
    why = entry.reason.partition(":")[0]
    doubt = [] if found.has_bug[entry.id] else ["maybe"]
    return [*doubt, why if why == "opt-in" else f"off: {why}"] if entry.state == OFF else []


def _installation(found: Survey) -> Iterator[str]:
    pin = f", with the defaults of {found.settings.release}" if found.settings.release else ""
    yield from wrapped(
        f"trainfix {trainfix.__version__} on Python {platform.python_version()}{pin}"
    )
    installed = {name: version for name, version in found.versions.items() if version is not None}
    versions = (f"{name} {version or '(unknown version)'}" for name, version in installed.items())
    listed = ", ".join(versions) or "no library that it has patches for is installed"
    yield from wrapped(listed, indent=2, hang=0)
    style = YELLOW if found.enabled is None else ""
    yield from wrapped(_ENABLE[found.enabled], indent=2, style=style)
    for plugin in found.plugins:
        is_asked = asks_for_plugins(os.environ)
        unloaded = "not loaded" if is_asked else f"ignored, for want of {PLUGINS}=1"
        state = "loaded" if plugin.loaded else unloaded
        name = f"{plugin.package} {plugin.version}".strip()
        text = f"plugin {name} is {state}: {', '.join(plugin.patches)}"
        yield from wrapped(text, indent=2, style="" if plugin.loaded else YELLOW)
    for exported in found.exported:
        setting = f"{exported.name}={exported.value}"
        text = f"{exported.file} sets {setting} on the nodes that DeepSpeed launches"
        yield from wrapped(text, indent=2, style=YELLOW)


def _by_reason(found: Survey, off: Sequence[Entry]) -> dict[str, list[Entry]]:
    """The opt-in patches come last: nobody turned them off."""
    groups = collections.defaultdict(list)
    for entry in sorted(off, key=lambda entry: entry.reason.startswith("opt-in")):
        have = "have" if found.has_bug[entry.id] else "may have"
        reason = entry.reason.partition(":")[0]
        groups[f"off ({reason}), although these versions {have} the bug"].append(entry)
    return groups


def _reasons(heading: str, style: str, entries: Sequence[Entry]) -> Iterator[str]:
    if entries:
        yield from _heading(heading, style)
    for entry in entries:
        yield from wrapped(f"{entry.id}: {entry.reason}", indent=2)


def _show_patches(found: Survey, heading: str, style: str, entries: Sequence[Entry]) -> None:
    if entries:
        show_lines(_heading(heading, style))
    for entry in sorted(entries, key=lambda entry: _rank(found.patches.get(entry.id))):
        patch = found.patches.get(entry.id)
        show(f"{entry.id}: {entry.reason}", indent=2)
        if patch is not None:
            show(f"{', '.join(patch.symptoms)}: {patch.summary}", indent=4)
            show(f"set-up: {found.setup_of(patch)}", indent=4)


def _show_faults(found: Survey) -> None:
    if found.faults:
        show_lines(_heading("known faults that no patch corrects", RED))
    for fault in sorted(found.faults, key=_rank):
        _faults.show_fault(fault, indent=2)
        show(f"set-up: {found.setup_of(fault)}", indent=4)
        if not found.is_sure_of(fault):
            show(f"may not apply: this build cannot be placed against {fault.affects}", indent=4)


def _rank(bug: Bug | None) -> tuple[int, ...]:
    return () if bug is None else (SYMPTOMS.index(bug.symptom), bug.meets.rarity)


def _heading(heading: str, style: str) -> list[str]:
    return ["", *wrapped(heading, style=style)]
