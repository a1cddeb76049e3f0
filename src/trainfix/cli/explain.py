"""Show a patch's symptom, cause and fix, the versions it affects, and its variable.

example:
  trainfix explain deepspeed-zero2-none-grads
"""

from __future__ import annotations

import argparse

from trainfix.cli import _faults
from trainfix.cli._patches import applies, outline, placed_here, show_applies, show_heading
from trainfix.cli._terminal import BOLD, FINE, add_json_option, show, show_json
from trainfix.core.bug import Fault
from trainfix.core.declaration import CRASH, HANG, SILENT, Patch
from trainfix.core.faults import known_faults
from trainfix.core.index import Index
from trainfix.core.report import FAILED
from trainfix.core.settings import variable
from trainfix.inputs import InputError

_SYMPTOMS = {
    SILENT: "results are wrong, and nothing says so.",
    HANG: "the run hangs.",
    CRASH: "the run crashes.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "id", metavar="ID", help="a patch's or a fault's id, as `trainfix status` lists them"
    )
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    index = Index()
    for fault in known_faults():
        if fault.id == arguments.id:
            _explain_fault(fault, arguments.json)
            return FINE
    index.require([arguments.id])
    here = placed_here(index, arguments.id)
    if here.state == FAILED:
        raise InputError(str(here))
    patch = index.load(arguments.id)
    if arguments.json:
        fields = ("cause", "fix", "errors", "unpatched", "limits", "needs", "links")
        declared = {field: getattr(patch, field) for field in fields}
        declared["not_tested"] = str(patch.affects.untested) or None
        declared["setup"] = patch.meets.words
        show_json({**outline(patch), **declared, "applies": applies(here), "reason": here.reason})
        return FINE
    show_heading(patch, BOLD)
    show_applies(here)
    for title, paragraphs in _sections(patch).items():
        if paragraphs:
            show()
            show(title, style=BOLD)
            for paragraph in paragraphs:
                show(paragraph, indent=2, hang=0)
    return FINE


def _explain_fault(fault: Fault, as_json: bool) -> None:
    if as_json:
        show_json(_faults.outline(fault))
    else:
        _faults.show_fault(fault)
        show(f"affects: {fault.affects}", indent=2)


def _sections(patch: Patch) -> dict[str, list[str]]:
    symptoms = [f"{symptom}: {_SYMPTOMS[symptom]}" for symptom in patch.symptoms]
    unpatched = [f"Without trainfix, {patch.unpatched}"] if patch.unpatched else []
    untested = str(patch.affects.untested)
    usual = "On by default; =0 turns it off" if patch.default else "Opt-in; =1 turns it on"
    return {
        "Symptom": [*symptoms, *unpatched],
        "Set-up": [patch.meets.words] if patch.meets.words != patch.summary else [],
        "Error texts": list(patch.errors),
        "Rows": [f"{row.key}: {row.advice}" for row in getattr(patch, "rows", ())],
        "Cause": [patch.cause],
        "Fix": [patch.fix],
        "Limits": [patch.limits] if patch.limits else [],
        "Affected versions": [str(patch.affects)],
        "Not tested": [f"{untested}: may have the bug, and is left alone."] if untested else [],
        "Needs": list(patch.needs),
        "Upstream": list(patch.links),
        "Variable": [variable(patch.id), f"{usual}, and =force applies it on any version."],
    }
