"""Ask TRL which optional packages are there, and import the trainers that depend on the answer."""

from __future__ import annotations

import importlib
import importlib.util

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

repro = Reproducer(lambda: importlib.import_module("trl.import_utils"))


@repro.case("the answers", when=releases("trl", since="0.10"))
def answers(rank: Rank) -> None:
    checks = importlib.import_module("trl.import_utils")
    for package in ("deepspeed", "liger_kernel", "mergekit", "vllm", "unsloth"):
        ask = getattr(checks, f"is_{package}_available", None)
        if ask is not None and importlib.util.find_spec(package) is None:
            require(not ask(), f"TRL takes {package} to be installed")


@repro.case("import the callbacks", when=releases("trl", since="0.24"))
def callbacks(rank: Rank) -> None:
    importlib.import_module("trl.trainer.callbacks")
