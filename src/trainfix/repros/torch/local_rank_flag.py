"""Hand a script's parser the words that torch's own launcher gives a script."""

from __future__ import annotations

import argparse
import json
import os
import runpy
import sys
from typing import Any
from unittest import mock

import torch.distributed  # noqa: F401  the patch wakes when torch is imported

from trainfix.repros.kit.launchers import free_port
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer()
SCRIPT = """
import json, os, sys
with open(os.path.join(os.path.dirname(__file__), os.environ["LOCAL_RANK"]), "w") as file:
    json.dump(sys.argv[1:], file)
"""


def second_ranks_words(rank: Rank) -> list[str]:
    script = rank.scratch / "script.py"
    script.write_text(SCRIPT)
    words = ["launch", "--nproc_per_node=2", f"--master_port={free_port()}", str(script), "--lr=3"]
    with mock.patch.object(sys, "argv", words):
        runpy.run_module("torch.distributed.launch", run_name="__main__")
    os.environ["LOCAL_RANK"] = "1"
    return list(json.loads((rank.scratch / "1").read_text()))


def parser_of(*flags: str) -> Any:
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=int)
    if flags:
        parser.add_argument(*flags, type=int, default=-1)
    return parser


def spellings(words: list[str]) -> list[str]:
    """The launcher's, and then the other."""
    return sorted(["--local-rank", "--local_rank"], key=lambda flag: f"{flag}=1" not in words)


@repro.case("parse_args")
def strict(rank: Rank) -> None:
    words = second_ranks_words(rank)
    with mock.patch.object(sys, "argv", ["script.py", *words]):
        found = vars(parser_of(spellings(words)[1]).parse_args())
    require(found == {"lr": 3, "local_rank": 1}, f"the arguments are {found}")


@repro.case("parse_known_args")
def lenient(rank: Rank) -> None:
    words = second_ranks_words(rank)
    found, rest = parser_of(spellings(words)[1]).parse_known_args([*words, "--more"])
    require((found.local_rank, rest) == (1, ["--more"]), f"rank 1 got {found} and {rest}")


@repro.case("parsers that know the launcher's spelling, both, or neither", healthy=True)
def healthy(rank: Rank) -> list[Any]:
    words = second_ranks_words(rank)
    flags = spellings(words)
    parsed = [parser_of(*flags[:count]).parse_known_args(words) for count in (1, 2, 0)]
    parsed.append(parser_of(flags[1]).parse_known_args(["child.py", *words]))
    found = [(getattr(known, "local_rank", None), rest) for known, rest in parsed]
    expected = [(1, []), (1, []), (None, words[:1]), (-1, ["child.py", words[0]])]
    require(found == expected, f"the parsers found {found}")
    return found
