from __future__ import annotations

import os
import sys
from typing import Any

from trainfix.core.bug import RaisedElsewhere, Trait, occasional
from trainfix.core.declaration import CRASH, SILENT, Original, Patch, releases
from trainfix.patches.torch._library import NEWEST

SPELLINGS = ("--local-rank", "--local_rank")

patch = Patch(
    "torch-local-rank-flag",
    summary="The launcher passes `--local-rank` to a script that knows only `--local_rank`, or the "
    "reverse",
    symptoms=[SILENT, CRASH],
    cause="`torch.distributed.launch` changed its spelling in 2.0, and DeepSpeed's launcher kept "
    "the old one. `parse_args` then exits, and `parse_known_args` gives every rank the default.",
    fix="Gives a parser the launcher's flag in the one spelling that it knows.",
    affects=releases("torch", open_through=NEWEST),
    meets=occasional("a launcher that passes --local-rank", Trait.RANKS),
    default_since="0.7.0",
    unpatched="the script's parser passed over the launcher's flag, and every rank got the "
    "default `local_rank`.",
    errors=[
        RaisedElsewhere(f"{start}{flag}=")
        for start in ("unrecognized arguments: ", "not used by the HfArgumentParser: ['")
        for flag in SPELLINGS
    ],
    limits="torch must be imported before the arguments are parsed, and by `argparse`.",
    probe=lambda: True,  # it acts only on a flag that a parser is seen not to know
)


@patch.wrap("argparse:ArgumentParser.parse_known_args", optional=True)
def respell(original: Original, self: Any, args: Any = None, namespace: Any = None) -> Any:
    rank, known = os.environ.get("LOCAL_RANK"), self._option_string_actions
    own = [flag for flag in SPELLINGS if flag in known]
    if rank is None or len(own) != 1:
        return original(self, args, namespace)
    words = sys.argv[1:] if args is None else list(args)
    given = next(f"{flag}={rank}" for flag in SPELLINGS if flag not in own)
    # A launcher puts it first. Further on it may be meant for a program that the script starts.
    if words[:1] != [given]:
        return original(self, args if args is None else words, namespace)
    patch.trigger()
    return original(self, [f"{own[0]}={rank}", *words[1:]], namespace)
