"""Construct Trainer, train, and see that its data loader's options arrived."""

from __future__ import annotations

from typing import Any

from trainfix.repros.jobs.accelerate import new_accelerator
from trainfix.repros.jobs.trainer import new_trainer, prepare, train
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

repro = Reproducer(prepare)
repro.case("train")(train)


@repro.case("split_batches", when=releases("transformers", since="4.35"))
def split_batches(rank: Rank) -> None:
    from transformers import TrainingArguments

    options = {"split_batches": True, "dispatch_batches": False}
    has_config = "accelerator_config" in TrainingArguments.__dataclass_fields__  # from 4.38
    given: dict[str, Any] = {"accelerator_config": dict(options)} if has_config else options
    accelerator = new_trainer(rank, **given).accelerator
    got = {name: getattr(accelerator, name) for name in options}
    require(got == options, f"accelerate was told {got}")


@repro.case("Accelerator without Trainer", healthy=True)
def plain_accelerator(rank: Rank) -> str:
    return repr(new_accelerator(rank).dataloader_config)
