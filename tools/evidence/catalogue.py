"""Write the catalogue, and the other pages' tables, from the declarations and the evidence."""

from __future__ import annotations

import collections
import itertools
from pathlib import Path
from typing import Sequence

from tools.evidence import blocks, rows, summary
from tools.evidence.code import INDEX
from tools.evidence.records import SHOWS_NOTHING, Record, all_records
from tools.results import markdown_row
from tools.stacks.declaration import ROOT
from trainfix.core.faults import known_faults
from trainfix.core.settings import variable
from trainfix.repros.kit.outcome import CUDA
from trainfix.repros.kit.proof import CURED, OUTSIDE

NOTICE = "<!-- Written by `python dev.py catalogue`. Do not edit. -->"
INDEX_HEAD = f"""\
# Patch catalogue

{NOTICE}

Each library's page describes its patches, and what [the sweep](sweep.md) found on real releases.
The table counts those runs, each of one patch's reproducer in one environment.

A run that shows nothing is a problem, unless `status` reports that release as not tested.

| library | patches | on simulated GPUs | releases | cured | unaffected | not tested | problems |
|---|---|---|---|---|---|---|---|"""
LIBRARY_HEAD = """\
# Patches for {}

{}

**Run on** gives what [the sweep](../sweep.md) found with today's code: on a CPU, unless it says
[simulated GPUs](../testing.md#simulated-gpus).
"1.0 to 1.2" stands for every release between the two."""
FAULTS_HEAD = f"""\
# Faults that no patch corrects

{NOTICE}

`trainfix status` and `trainfix audit` warn of those that your versions have. The reproducers avoid
them, so a patch is not proved in combination with one. Faults of DeepSpeed before 0.14.1 were seen
under the `cuda` [stand-in](testing.md#stand-ins-for-hardware), from 0.4.0 on.

| fault | releases | symptom | what happens | short of an upgrade |
|---|---|---|---|---|"""


def pages() -> dict[Path, str]:
    records = all_records()
    by_library = collections.defaultdict(list)
    for record in records:
        by_library[record.patch.library].append(record)
    index = [INDEX_HEAD, *itertools.starmap(_counts, by_library.items())]
    index += ["", "| patch | symptom | on by default |", "|---|---|---|"]
    for patch in (record.patch for record in records):
        default = "yes" if patch.default else "no"
        index.append(markdown_row(_link(patch.id, "patches/"), ", ".join(patch.symptoms), default))
    faults = [
        markdown_row(
            f"`{fault.id}`", f"`{fault.affects}`", fault.symptom, f"{fault.summary}.", fault.advice
        )
        for fault in known_faults()
    ]
    lines = {"patches.md": index, "faults.md": [FAULTS_HEAD, *faults]}
    for library, own in by_library.items():
        sections = (line for record in own for line in _section(record))
        lines[f"patches/{library}.md"] = [LIBRARY_HEAD.format(library, NOTICE), *sections]
    whole = {ROOT / "docs" / name: "\n".join(page) + "\n" for name, page in lines.items()}
    return {**whole, **blocks.pages()}


def write() -> None:
    for path, text in pages().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def _counts(library: str, records: Sequence[Record]) -> str:
    runs = [
        (record, where, found) for record in records for where, found in record.conclusions.items()
    ]
    shown = [run for run in runs if run[2].verdict not in SHOWS_NOTHING]
    releases = {record.versions(where)[library] for record, where, _ in shown}
    verdicts = [
        found.verdict
        for record, where, found in shown
        if record.is_settled(where) and found.verdict != OUTSIDE
    ]
    untested = sum(record.is_settled(where) for record, where, _ in runs) - len(verdicts)
    on_gpus = {
        record for record, _, found in runs if found.verdict == CURED and CUDA in found.devices
    }
    counts = [verdicts.count(CURED), len(verdicts) - verdicts.count(CURED), untested]
    cells = [len(records), len(on_gpus), len(releases), *counts, len(runs) - sum(counts)]
    return markdown_row(f"[{library}](patches/{library}.md)", *(f"{cell:,}" for cell in cells))


def _section(record: Record) -> list[str]:
    patch = record.patch
    links = [f"[{link.rpartition('github.com/')[2]}]({link})" for link in patch.links]
    untested = str(patch.affects.untested)
    facts = {
        "Affects": f"`{patch.affects}`",
        "Not tested": untested and f"`{untested}` may have the bug, and is left alone",
        "Errors": ", ".join(
            f"`` {error} ``" if "`" in error else f"`{error}`" for error in patch.errors
        ),
        "Cause": patch.cause,
        "Fix": patch.fix,
        "Changes results": patch.unpatched and f"without trainfix, {patch.unpatched}",
        "Limits": patch.limits,
        "Needs": ", ".join(map(_link, patch.needs)),
        "Opt-in": not patch.default and f"`{variable(patch.id)}=1`",
        "Upstream": ", ".join(links),
    }
    if record.conclusions:
        facts["Run on"] = "".join(f"\n  - {run}" for run in summary.lines(record))
        facts["Uses no GPU"] = record.host_only
        facts["Ends read from source only"] = ", ".join(summary.unreached_ends(record))
    else:
        changed = "its code or its stacks have changed since it was last run"
        facts["Unproved"] = changed if record.is_outdated else "it has never been run"
    items = [f"- **{name}:** {text}".replace(" \n", "\n") for name, text in facts.items() if text]
    return ["", f"## {patch.id}", "", f"{patch.summary}.", "", *items, *rows.listed(patch)]


def _link(patch_id: str, folder: str = "") -> str:
    return f"[{patch_id}]({folder}{INDEX.libraries[patch_id]}.md#{patch_id})"
