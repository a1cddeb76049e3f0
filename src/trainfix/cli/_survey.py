"""What `status` finds out about this Python."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Iterator, NamedTuple

from trainfix.cli import _trial, enable
from trainfix.cli._patches import applies, declarations, findings_among, placed_here
from trainfix.cli._terminal import tell
from trainfix.core import locate, plugins
from trainfix.core.bug import Bug, Fault
from trainfix.core.declaration import Patch
from trainfix.core.gate import Placement, Versions
from trainfix.core.index import Index
from trainfix.core.judgement import as_reported, decide
from trainfix.core.report import NOT_NEEDED, PENDING, Entry, Report
from trainfix.core.selection import Selection
from trainfix.core.settings import PREFIX, Settings


class Plugin(NamedTuple):
    package: str
    version: str
    loaded: bool
    patches: list[str]


class Exported(NamedTuple):
    """A variable that DeepSpeed's launcher gives to other nodes, whatever is set here."""

    file: str
    name: str
    value: str


class Survey(NamedTuple):
    settings: Settings
    versions: Versions
    entries: list[Entry]  # those that matter here come first
    patches: dict[str, Patch]  # those that load
    has_bug: dict[str, bool | None]  # by patch id, selected or not; None if that cannot be told
    findings: set[str]  # the ids of what counts as a bug of these versions, if they have it
    faults: list[Fault]
    enabled: bool | None
    plugins: list[Plugin]
    exported: list[Exported]

    def setup_of(self, bug: Bug) -> str:
        return bug.meets.on(self.versions[bug.library]).words

    def is_sure_of(self, fault: Fault) -> bool:
        return fault.affects.place(self.versions) is Placement.INSIDE


def survey(trial_seconds: float | None) -> Survey:
    """trial_seconds: install the pending patches in a child process, with this time limit."""
    index = Index()
    settings = Settings(os.environ, index.ids)
    selection = Selection(index, settings, defaults=True)
    found = {patch_id: as_reported(decide(index, patch_id, selection)) for patch_id in index.ids}
    pending = [entry.id for entry in found.values() if entry.state == PENDING]
    if trial_seconds and pending:
        tell(f"installing {len(pending)} of {len(found)} patches in a child process")
        found.update(_trial.install(index, pending, trial_seconds))
    has_bug = {patch_id: _has_bug(index, entry) for patch_id, entry in found.items()}
    entries = sorted(Report(index, found.__getitem__), key=lambda entry: has_bug[entry.id] is False)
    patches = declarations(index)
    bugs = findings_among(patches)
    known = [bug for bug in bugs if isinstance(bug, Fault)]
    packages = {name for bug in (*patches, *known) for name in bug.affects.packages}
    versions = locate.versions(sorted(packages, key=str.lower))
    return Survey(
        settings,
        versions,
        entries,
        {patch.id: patch for patch in patches},
        has_bug,
        {bug.id for bug in bugs},
        [fault for fault in known if fault.affects.place(versions) is not Placement.OUTSIDE],
        enable.is_on(),
        _plugins(index),
        list(_exported()),
    )


def _has_bug(index: Index, entry: Entry) -> bool | None:
    return False if entry.state == NOT_NEEDED else applies(placed_here(index, entry.id))


def _plugins(index: Index) -> list[Plugin]:
    """From their metadata alone: a plugin's code runs only when it is asked for."""
    ids: dict[tuple[str, str], list[str]] = {}
    for patch_id, entry_point in sorted(plugins.entry_points().items()):
        ids.setdefault(entry_point.origin(), []).append(patch_id)
    loaded = index.from_plugins()
    return [
        Plugin(*patch_id, not loaded.isdisjoint(ids[patch_id]), ids[patch_id])
        for patch_id in sorted(ids)
    ]


def _exported() -> Iterator[Exported]:
    last: dict[str, Exported] = {}
    for folder in (os.path.expanduser("~"), "."):  # in the launcher's order
        path = Path(folder, os.environ.get("DS_ENV_FILE") or ".deepspeed_env")
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            continue
        with path.open(encoding="utf-8", errors="replace") as lines:
            for line in lines:
                name, _, value = (part.strip() for part in line.partition("="))
                if name.startswith(PREFIX):
                    last[name] = Exported(str(path), name, value)
    return (exported for name, exported in last.items() if os.environ.get(name) != exported.value)
