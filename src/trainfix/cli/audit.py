"""List the known bugs that a set of pins has, with a patch or without.

It reads requirements files, pip freeze, pip list, conda's exports, uv.lock, poetry.lock,
pylock.toml, Pipfile.lock and pyproject.toml. None of the packages need be installed. The exit
code is 1 if they are or may be affected.

example:
  trainfix audit requirements.txt
  pip freeze | trainfix audit -
"""

from __future__ import annotations

import argparse
from typing import Sequence

from trainfix.audit import exposure, files
from trainfix.audit.environment import environments
from trainfix.audit.exposure import Exposure, Finding
from trainfix.audit.pin import Pin
from trainfix.cli import _faults, _patches
from trainfix.cli._terminal import FINDINGS, FINE, GREEN, YELLOW, add_json_option, show, show_json
from trainfix.core.faults import Fault, known_faults
from trainfix.core.index import Index


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a file of pins, or - for stdin")
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    read = [files.read(path) for path in dict.fromkeys(arguments.files)]
    audited = environments(read)
    patches = _patches.declarations(Index())
    found = exposure.findings(patches, audited)
    untested = exposure.untested(patches, audited)
    known = known_faults()
    faults = [(one, it) for one in known for it in exposure.exposures(one.affects, audited)]
    gates = [*(patch.affects for patch in patches), *(fault.affects for fault in known)]
    libraries = sorted({gate.packages[0] for gate in gates}, key=str.lower)
    installed = [(one, name) for one in audited for name in libraries if one.installs(name)]
    unpinned = [
        pin for one, name in installed if not one.is_pinned(name) for pin in one.pins_of(name)
    ]
    unlisted = list(dict.fromkeys(name for one, name in installed if not one.pins_of(name)))
    packages = len({pin.package for file in read for pin in file})
    if arguments.json:
        show_json(
            {
                "findings": [_finding_as_json(finding) for finding in found],
                "faults": [{**_faults.outline(one), **_exposure_as_json(it)} for one, it in faults],
                "not_tested": [_untested_as_json(finding) for finding in untested],
                "unpinned": [_pin_as_json(pin) for pin in unpinned],
                "unlisted": unlisted,
                "packages": packages,
            }
        )
    else:
        for finding in found:
            _show_finding(finding)
        for fault, exposed in faults:
            _show_fault(fault, exposed)
        _show_untested(untested)
        _show_gaps(unpinned, unlisted)
        _show_tally(found, len(faults), bool(untested or unpinned), packages)
    return FINDINGS if found or faults or untested or unpinned else FINE


def _finding_as_json(finding: Finding) -> object:
    return {**_patches.outline(finding.patch), **_exposure_as_json(finding.exposure)}


def _exposure_as_json(exposed: Exposure) -> dict[str, object]:
    return {
        "verdict": "affected" if exposed.certain else "may-be-affected",
        "reason": exposed.reason,
        "pins": [_pin_as_json(pin) for pin in exposed.pins],
        "fixed_in": exposed.fixed_in,
    }


def _untested_as_json(finding: Finding) -> object:
    pins = [_pin_as_json(pin) for pin in finding.exposure.pins]
    return {**_patches.outline(finding.patch), "pins": pins}


def _pin_as_json(pin: Pin) -> object:
    return {"name": pin.name, "requirement": str(pin), "where": pin.where}


def _spelled(pin: Pin) -> str:
    return f"{pin} ({pin.where})"


def _show_finding(finding: Finding) -> None:
    _patches.show_heading(finding.patch)
    _show_exposure(finding.exposure)
    _patches.show_opt_in(finding.patch)
    show()


def _show_fault(fault: Fault, exposed: Exposure) -> None:
    _faults.show_fault(fault)
    _show_exposure(exposed)
    show()


def _show_exposure(exposed: Exposure) -> None:
    verdict = "affected" if exposed.certain else "may be affected"
    show(f"{verdict}: {', '.join(map(_spelled, exposed.pins))}", indent=2)
    if exposed.reason:
        show(f"why unsure: {exposed.reason}", indent=2)
    fixes = " or ".join(" ".join(pair) for pair in exposed.fixed_in.items())
    show(f"fixed in: {fixes or 'no release yet'}", indent=2)


def _show_untested(untested: Sequence[Finding]) -> None:
    if untested:
        show("Not tested on releases this old, so not patched, and may be affected:", style=YELLOW)
        for patch, exposed in untested:
            show(f"{patch.id}: {', '.join(map(_spelled, exposed.pins))}", indent=2)
        show()


def _show_gaps(unpinned: Sequence[Pin], unlisted: Sequence[str]) -> None:
    if unpinned:
        show("Not pinned to a release, so may be affected:", style=YELLOW)
        for pin in unpinned:
            show(_spelled(pin), indent=2)
    if unlisted:
        show(f"Needed by these packages but not listed, so not audited: {', '.join(unlisted)}")
    if unpinned or unlisted:
        show("For a full answer, audit a lock file or the output of `pip list`.")
        show()


def _show_tally(found: Sequence[Finding], faults: int, unsure: bool, packages: int) -> None:
    certain = sum(finding.exposure.certain for finding in found)
    listed = f"{packages} package{'' if packages == 1 else 's'}"
    if found:
        show(f"Known bugs in {listed}: {certain} certain, {len(found) - certain} possible.")
        show("`trainfix explain ID` gives the cause and the fix.")
    if faults:
        show(f"Known faults that no patch corrects: {faults}.")
    if not (found or faults or unsure):
        show(f"No known bug in {listed}.", style=GREEN)
