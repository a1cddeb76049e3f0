"""An audit as JSON. It has every entry, whatever the text leaves out."""

from __future__ import annotations

from trainfix.audit.assessment import Assessed, Assessment
from trainfix.audit.pin import Pin
from trainfix.cli import _faults, _patches
from trainfix.core.bug import Fault


def described(found: Assessment) -> dict[str, object]:
    patched = [bug for bug in found.bugs if not isinstance(bug.declared, Fault)]
    return {
        "findings": [_bug(bug) for bug in patched if not bug.untested],
        "faults": [_bug(bug) for bug in found.bugs if isinstance(bug.declared, Fault)],
        "not_tested": [_bug(bug) for bug in patched if bug.untested],
        "unpinned": [_pin(pin) for pin in found.unpinned],
        "unlisted": found.unlisted,
        "not_audited": [gap._asdict() for gap in found.gaps],
        "packages": found.packages,
    }


def _bug(bug: Assessed) -> dict[str, object]:
    declared, exposed = bug.declared, bug.exposure
    outline = (
        _faults.outline(declared) if isinstance(declared, Fault) else _patches.outline(declared)
    )
    verdict = {
        "verdict": "affected" if exposed.certain else "may-be-affected",
        "reason": exposed.reason,
        "fixed_in": exposed.fixed_in,
    }
    return {
        **outline,
        **({} if bug.untested else verdict),
        "pins": [_pin(pin) for pin in exposed.pins],
        "setup": bug.setup.words,
        "covered": bug.covered,
        "set_aside": bug.set_aside,
    }


def _pin(pin: Pin) -> object:
    return {"name": pin.name, "requirement": str(pin), "where": pin.where}
