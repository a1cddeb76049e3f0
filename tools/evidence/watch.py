"""Run the open bugs on upstream's new releases, and print the edits that are due."""

from __future__ import annotations

import re
import sys
from typing import Iterator, Sequence

from packaging.version import Version

from tools.changes import difference
from tools.evidence.examining import Examined, examine
from tools.evidence.records import SHOWS_NOTHING, Record
from tools.evidence.releases import distribution, releases_of
from tools.evidence.sweep import by_environment
from tools.stacks.cache import BuildError
from tools.stacks.environment import Environment
from trainfix.core.faults import known_faults
from trainfix.core.gate import Gate, Placement, parse, release_of
from trainfix.core.libraries import known_libraries
from trainfix.patches._changes import Table
from trainfix.repros.kit.proof import CURED

OPEN, FIXED, MISFIT, UNKNOWN = "still open", "fixed upstream", "no longer fits", "not run"


def newer_releases(library: str) -> list[str]:
    """From the index that pip is set to use."""
    query = ["index", "versions", "--ignore-requires-python", distribution(library)]
    done = Environment("tools").run("-m", "pip", *query)
    listed = re.search(r"^Available versions: (.*)", done.stdout, re.MULTILINE)
    if listed is None:
        raise BuildError(f"pip lists no release of {library}:\n{done.stderr[-1000:]}")
    newest = release_of(known_libraries()[library].newest)
    builds = {part: parse(part) for part in listed[1].split(", ") if "+" not in part}
    return sorted(
        (release for release, it in builds.items() if it and it.release > newest), key=Version
    )


def edits_due(library: str, records: Sequence[Record]) -> list[str]:
    newer = newer_releases(library)
    print(f"{library}: {', '.join(newer) or 'no new release'}", flush=True)
    if not newer:
        return []
    open_bugs, edits, unsure = list(records), [], False
    for release in newer:
        for examined in _examine_open_bugs(release, open_bugs):
            patch, state = examined.record.patch, _state_of(examined)
            detail = f" ({examined.conclusion.detail})" if state in (MISFIT, UNKNOWN) else ""
            print(f"  {patch.id} on {release}: {state}{detail}", flush=True)
            if state == FIXED:
                edits.append(f'{patch.id}: replace open_through=NEWEST with fixed="{release}"')
            elif state == MISFIT:
                edits.append(f"{patch.id}: make the fix work on {release}")
            elif state == UNKNOWN:
                edits.append(f"{patch.id}: give {release} a stack on which it can run")
            elif examined.digest and not examined.recognised:
                edits.append(f'{patch.id}: add "{examined.digest}" to its fingerprint')
            unsure = unsure or state in (MISFIT, UNKNOWN)
            if state == FIXED:
                open_bugs.remove(examined.record)
    if any(isinstance(record.patch, Table) for record in records):
        old = releases_of(library).runnable[-1]
        changes = difference.between(library, old, newer[-1])
        print(*(f"  since {old}, {change}" for change in changes), sep="\n", flush=True)
        edits += [f"{library}: give a row to each change above that programs use"] * bool(changes)
    faults = [fault.id for fault in known_faults() if _is_open(fault.affects, library)]
    edits += [
        f"{fault}: it has no reproducer, so see by hand whether it is still there"
        for fault in faults
    ]
    last_stack = list(releases_of(library).releases)[-1]
    return [
        *dict.fromkeys(edits),
        f'evidence/{library}/releases.toml: add {newer}, as under "{last_stack}"',
        f"src/trainfix/patches/{library}/_library.py: {'only then ' if unsure else ''}"
        f'set NEWEST = "{Version(newer[-1]).base_version}"',
        f"run `python dev.py sweep {library}`",
    ]


def _examine_open_bugs(release: str, records: Sequence[Record]) -> Iterator[Examined]:
    def places(record: Record) -> list[Environment]:
        """With the neighbours that the bug needs, which CI's environments have."""
        pin = f"{distribution(record.patch.library)}=={release}"
        tried = [record.environment(release), *(where.adding(pin) for where in record.ci)]
        return [where for where in tried if record.placement(where) is Placement.UNSURE][:1]

    for where, due in by_environment(records, places).items():
        print(f"running {len(due)} on {where}", file=sys.stderr, flush=True)
        yield from examine(where, due)


def _state_of(examined: Examined) -> str:
    if examined.conclusion.verdict in SHOWS_NOTHING:
        return UNKNOWN
    if not examined.conclusion.unpatched:
        return FIXED
    return OPEN if examined.conclusion.verdict == CURED else MISFIT


def _is_open(gate: Gate, library: str) -> bool:
    return any(
        span.open_through and span.package == library for rs in gate.alternatives for span in rs
    )
