"""Show the installed versions, and what trainfix.apply() would do with each patch.

It imports no framework, so a patch that applies here shows as pending. With --check, a child
process imports the frameworks and installs those patches: make that a Dockerfile's last line.

example:
  trainfix status --check
"""

from __future__ import annotations

import argparse
import platform

import trainfix
from trainfix.cli import _faults
from trainfix.cli._status_text import show_survey
from trainfix.cli._survey import Survey, survey
from trainfix.cli._terminal import FINDINGS, FINE, add_json_option, show_json
from trainfix.core.report import PROBLEMS
from trainfix.inputs import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)
    parser.add_argument(
        "--all", action="store_true", help="every patch and fault, with its details"
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="exit 1 if a patch is failed or unverified, or a variable is bad",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="install the patches in a child process; implies --strict",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=600,
        metavar="SECONDS",
        help="the time limit of that child (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> int:
    if not arguments.timeout > 0:
        raise InputError(f"--timeout is a positive number of seconds, not {arguments.timeout:g}")
    found = survey(arguments.timeout if arguments.check else None)
    if arguments.json:
        show_json(_as_json(found))
    else:
        show_survey(found, everything=arguments.all)
    troubled = found.settings.problems or any(entry.state in PROBLEMS for entry in found.entries)
    strict = arguments.strict or arguments.check or found.settings.strict
    return FINDINGS if troubled and strict else FINE


def _as_json(found: Survey) -> object:
    setups = {name: found.setup_of(patch) for name, patch in found.patches.items()}
    return {
        "trainfix": trainfix.__version__,
        "python": platform.python_version(),
        "versions": found.versions,
        "patches": [
            {
                "id": entry.id,
                "state": entry.state,
                "reason": entry.reason,
                "triggered": entry.triggered,
                "has_bug": found.has_bug[entry.id],
                "default_since": getattr(found.patches.get(entry.id), "default_since", None),
                "setup": setups.get(entry.id),
            }
            for entry in found.entries
        ],
        "faults": [
            {
                **_faults.outline(fault),
                "verdict": "affected" if found.is_sure_of(fault) else "may-be-affected",
                "setup": found.setup_of(fault),
            }
            for fault in found.faults
        ],
        "bad_variables": found.settings.problems,
        "defaults": found.settings.release,
        "enabled": found.enabled,
        "plugins": [plugin._asdict() for plugin in found.plugins],
        "deepspeed_env": [exported._asdict() for exported in found.exported],
    }
