"""The short form of `audit` and `status`: what is left with trainfix on, then what it cures."""

from __future__ import annotations

import collections
from typing import NamedTuple, Sequence

from trainfix.cli._terminal import GREEN, RED, count_of, row, wrapped
from trainfix.core.bug import SILENT, SYMPTOMS, Bug

MOST_LINES = 30
_FEWEST_LEFT = 5  # lines for what is left, however much else there is to say
NOT_TESTED = "not tested on a release so old"
CHECK_THE_JOB = "To learn whether your job goes wrong: trainfix check -- COMMAND"


class Finding(NamedTuple):
    bug: Bug
    setup: str
    notes: Sequence[str] = ()  # why it is left, and whether it is certain


def overview(left: Sequence[Finding], cured: Sequence[Finding], other_lines: int) -> list[str]:
    """other_lines: how many the command prints besides."""
    cures = _cures(cured)
    room = max(MOST_LINES - other_lines - len(cures), _FEWEST_LEFT)
    shown = sorted(left, key=_likeliest_first)
    lines = left_over(shown)
    while len(lines) > room:
        shown.pop()
        rest = f"and {len(left) - len(shown)} more that are rarer or not tested"
        lines = [*left_over(shown), *row(rest)]
    return [*lines, *cures]


def left_over(left: Sequence[Finding]) -> list[str]:
    lines = wrapped("Left with trainfix on, if the job has:", style=RED) if left else []
    for bug, setup, notes in sorted(left, key=_worst_first):
        lines += row(f"{bug.id}: {setup} ({', '.join([bug.symptom, *notes])})")
    return lines


def _cures(cured: Sequence[Finding]) -> list[str]:
    by_library = collections.defaultdict(list)
    for finding in sorted(cured, key=_worst_first):
        by_library[finding.bug.library].append(finding)
    lines = wrapped("Cured with trainfix on:", style=GREEN) if cured else []
    for library, own in sorted(by_library.items(), key=lambda item: (-len(item[1]), item[0])):
        silent = sum(finding.bug.symptom == SILENT for finding in own)
        example = own[0].bug.id if len(own) == 1 else f"e.g. {own[0].setup}"
        lines += row(f"{library}: {count_of(len(own), 'bug')}, {silent} silent ({example})")
    return lines


def _worst_first(finding: Finding) -> tuple[bool, int, int, str]:
    bug = finding.bug
    return NOT_TESTED in finding.notes, SYMPTOMS.index(bug.symptom), bug.meets.rarity, bug.id


def _likeliest_first(finding: Finding) -> tuple[bool, int, int, str]:
    is_untested, symptom, rarity, name = _worst_first(finding)
    return is_untested, rarity, symptom, name
