"""The versions that the job had: those that were given, or that its log shows, or this Python's."""

from __future__ import annotations

import itertools
import os
import re
from typing import Iterable, Iterator, NamedTuple, Sequence

from trainfix.audit.environment import Environment
from trainfix.audit.exposure import edges_of
from trainfix.audit.pin import Pin
from trainfix.audit.readers import pasted
from trainfix.core import locate
from trainfix.core.gate import Gate, Placement, Range
from trainfix.core.libraries import known_libraries
from trainfix.diagnosis.trace import frame_in

_NUMBER = r"(\d+\.\d[\w.+]*\w|\d+\.\d)"
# Besides what the reports of an environment print. Each gives a name and then a version.
_STATED = [
    re.compile(rf"(DeepSpeed) info: version={_NUMBER}"),
    re.compile(rf'Model config \w+ \{{(?s:.){{0,4000}}?"(transformers)_version": "{_NUMBER}'),
    re.compile(rf"^[-* ]*([\w-]+) *(?:==|:) *{_NUMBER}\s*$", re.MULTILINE),
    re.compile(rf"-packages[/\\]([A-Za-z_]+)-{_NUMBER}-py\d"),
]
_ANNOUNCED = re.compile(r"trainfix: version \S+ is on, with \d+ patch(?:es)? for (.*)")
# `torch.load` has explained its new default since 2.6.
_NEW_REFUSAL, _ADVICE_IN_REFUSAL = b"In PyTorch 2.6", b"Re-running `torch.load`"
_BEFORE_2_6, _SINCE_2_6 = (Pin("torch", bound, "its message") for bound in ("<2.6", ">=2.6"))


class Standing(NamedTuple):
    """How the job's versions stand to a gate."""

    has_bug: bool | None  # None if they are not known, or leave it open
    is_untested: bool  # they are older than any that the patch was run on
    versions: str  # those that are known, and how


def shown_in(text: str) -> Iterator[Pin]:
    stated = [found.groups() for each in _STATED for found in each.finditer(text)]
    for announced in _ANNOUNCED.findall(text)[:1]:
        stated += re.findall(rf"(\w+) {_NUMBER}", announced)
    stated += [(it.name, it.version) for it in pasted.read(text, "") if isinstance(it, Pin)]
    return (Pin(name, f"=={version}", "the log") for name, version in stated if version)


def told_by(refusal: bytes) -> list[Pin]:
    if _NEW_REFUSAL in refusal:
        return [_SINCE_2_6]
    return [_BEFORE_2_6] if _ADVICE_IN_REFUSAL in refusal else []


def hinted_by(refusal: bytes) -> list[Pin]:
    """A message without that explanation is an older torch's, unless somebody cut it out."""
    return [_BEFORE_2_6] if refusal and _NEW_REFUSAL not in refusal else []


def installed(packages: Iterable[str], traceback: bytes) -> list[Pin]:
    """None if the traceback's libraries are not this Python's: the job ran elsewhere."""
    passed = [name for name in known_libraries() if frame_in([name]).search(traceback)]
    origins = [getattr(locate.spec(name), "origin", None) for name in passed]
    folders = [os.fsencode(os.path.dirname(origin)) for origin in origins if origin]
    if passed and not any(folder in traceback for folder in folders):
        return []
    versions = locate.versions(packages).items()
    return [Pin(name, f"=={version}", "this Python") for name, version in versions if version]


def standing(gate: Gate, sources: Sequence[Sequence[Pin]]) -> Standing:
    """For each package, the first source that has it counts."""
    known, told = {}, []
    for package, source in itertools.product(gate.packages, map(Environment, sources)):
        pins = [pin for pin in source.pins_of(package) if pin.specifier]
        if pins and package not in known:
            edges = [*edges_of(gate, package), *edges_of(gate.untested, package)]
            known[package] = source.versions(package, edges)
            told += [f"{pin} ({pin.where})" for pin in pins]

    def place(span: Range) -> Placement:
        placed = {span.place(version) for version in known.get(span.package, ())}
        return placed.pop() if len(placed) == 1 else Placement.UNSURE

    inside, untested = (
        max((min(map(place, ranges)) for ranges in it.alternatives), default=Placement.OUTSIDE)
        for it in (gate, gate.untested)
    )
    is_untested = inside is Placement.OUTSIDE and untested is not Placement.OUTSIDE
    is_open = inside is Placement.UNSURE or is_untested
    return Standing(None if is_open else inside is Placement.INSIDE, is_untested, ", ".join(told))
