"""Parse the command line and hand over to a command."""

from __future__ import annotations

import argparse
from typing import Sequence

import trainfix
from trainfix.cli import status, verify
from trainfix.cli._terminal import BAD_USE, INTERRUPTED, tell

COMMANDS = {"status": status, "verify": verify}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="trainfix", description="Fixes for known bugs in pinned training frameworks."
    )
    parser.add_argument("--version", action="version", version=f"trainfix {trainfix.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        summary, _, details = (command.__doc__ or "").partition("\n")
        options = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=details,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.add_arguments(options)
        options.set_defaults(run=command.run)
    parsed = parser.parse_args(arguments)
    try:
        return int(parsed.run(parsed))
    except trainfix.TrainfixError as error:
        tell(f"trainfix: {error}")
        return BAD_USE
    except KeyboardInterrupt:
        return INTERRUPTED
