"""`status` as text: a line for each finding and the set-up that meets it, or with --all more."""

from __future__ import annotations

import collections
import os
import platform
import shutil
import textwrap
from typing import Sequence

import trainfix
from trainfix.cli import _faults
from trainfix.cli._survey import Survey
from trainfix.cli._terminal import BOLD, GREEN, RED, YELLOW, printable, show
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
    _show_installation(found)
    by_state = collections.defaultdict(list)
    for entry in found.entries:
        is_moot = entry.state == OFF and found.has_bug[entry.id] is False
        by_state[NOT_NEEDED if is_moot else entry.state].append(entry)
    for state in PROBLEMS:
        _show_reasons(state, RED, by_state[state])
    _show_faults(found, everything)
    for heading, entries in _by_reason(found, by_state[OFF]).items():
        _show_patches(found, heading, YELLOW, entries, everything)
    for state, (heading, style) in _HEADINGS.items():
        _show_patches(found, heading, style, by_state[state], everything)
    if everything:
        _show_reasons(NOT_NEEDED, BOLD, by_state[NOT_NEEDED])
    else:
        show()
        counts = [f"{len(by_state[state])} {state}" for state in BY_IMPORTANCE if by_state[state]]
        faults = f" Faults with no patch: {len(found.faults)}." if found.faults else ""
        show(f"Patches: {', '.join(counts)}.{faults} --all gives details.", hang=0)
        show("To learn whether your job meets a bug: trainfix check -- COMMAND")


def _show_installation(found: Survey) -> None:
    pin = f", with the defaults of {found.settings.release}" if found.settings.release else ""
    show(f"trainfix {trainfix.__version__} on Python {platform.python_version()}{pin}")
    installed = {name: version for name, version in found.versions.items() if version is not None}
    versions = (f"{name} {version or '(unknown version)'}" for name, version in installed.items())
    show(", ".join(versions) or "no library that it has patches for is installed", indent=2, hang=0)
    show(_ENABLE[found.enabled], indent=2, style=YELLOW if found.enabled is None else "")
    for plugin in found.plugins:
        is_asked = asks_for_plugins(os.environ)
        unloaded = "not loaded" if is_asked else f"ignored, for want of {PLUGINS}=1"
        state = "loaded" if plugin.loaded else unloaded
        name = f"{plugin.package} {plugin.version}".strip()
        style = "" if plugin.loaded else YELLOW
        show(f"plugin {name} is {state}: {', '.join(plugin.patches)}", indent=2, style=style)
    for exported in found.exported:
        setting = f"{exported.name}={exported.value}"
        text = f"{exported.file} sets {setting} on the nodes that DeepSpeed launches"
        show(text, indent=2, style=YELLOW)


def _by_reason(found: Survey, off: Sequence[Entry]) -> dict[str, list[Entry]]:
    """The opt-in patches come last: nobody turned them off."""
    groups = collections.defaultdict(list)
    for entry in sorted(off, key=lambda entry: entry.reason.startswith("opt-in")):
        have = "have" if found.has_bug[entry.id] else "may have"
        reason = entry.reason.partition(":")[0]
        groups[f"off ({reason}), although these versions {have} the bug"].append(entry)
    return groups


def _show_reasons(heading: str, style: str, entries: Sequence[Entry]) -> None:
    if entries:
        _show_heading(heading, style)
    for entry in entries:
        show(f"{entry.id}: {entry.reason}", indent=2)


def _show_patches(
    found: Survey, heading: str, style: str, entries: Sequence[Entry], everything: bool
) -> None:
    if entries:
        _show_heading(heading, style)
    for entry in sorted(entries, key=lambda entry: _rank(found.patches.get(entry.id))):
        patch = found.patches.get(entry.id)
        if patch is None or everything:
            show(f"{entry.id}: {entry.reason}", indent=2)
        if patch is not None and everything:
            show(f"{', '.join(patch.symptoms)}: {patch.summary}", indent=4)
            show(f"set-up: {patch.meets.words}", indent=4)
        elif patch is not None:
            _show_line(f"{entry.id} ({patch.symptom}): {patch.meets.words}")


def _show_faults(found: Survey, everything: bool) -> None:
    if found.faults:
        _show_heading("known faults that no patch corrects", RED)
    for fault in sorted(found.faults, key=_rank):
        is_sure = found.is_sure_of(fault)
        if not everything:
            doubt = "" if is_sure else ", maybe"
            _show_line(f"{fault.id} ({fault.symptom}{doubt}): {fault.meets.words}")
            continue
        _faults.show_fault(fault, indent=2)
        show(f"set-up: {fault.meets.words}", indent=4)
        if not is_sure:
            show(f"may not apply: this build cannot be placed against {fault.affects}", indent=4)


def _rank(bug: Bug | None) -> tuple[int, ...]:
    return () if bug is None else (SYMPTOMS.index(bug.symptom), bug.meets.rarity)


def _show_heading(heading: str, style: str) -> None:
    show()
    show(heading, style=style)


def _show_line(text: str) -> None:
    """Cut to the terminal, but never within the id. A pipe has no width, and gets it whole."""
    name, _, rest = printable(text).partition(" ")
    room = shutil.get_terminal_size((1_000_000, 0)).columns - len(name) - 3
    cut = textwrap.shorten(rest, room, placeholder=" ...") if room > 12 else ""
    print(f"  {name} {cut}".rstrip(), flush=True)
