"""Ask TRL which optional packages are there, and import the trainers that depend on the answer."""

from __future__ import annotations

import importlib

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

repro = Reproducer(lambda: importlib.import_module("trl.import_utils"))


@repro.case("import what TRL takes to be there", when=releases("trl", since="0.10"))
def answers(rank: Rank) -> None:
    checks = importlib.import_module("trl.import_utils")
    for package in ("liger_kernel", "mergekit", "vllm", "unsloth"):
        ask = getattr(checks, f"is_{package}_available", None)
        if ask is not None and ask():
            importlib.import_module(package)


@repro.case("import the callbacks", when=releases("trl", since="0.24"))
def callbacks(rank: Rank) -> None:
    importlib.import_module("trl.trainer.callbacks")


@repro.case("a package that is there", healthy=True, when=releases("trl", since="0.16"))
def present(rank: Rank) -> bool:
    return bool(importlib.import_module("trl.import_utils").is_pydantic_available())
