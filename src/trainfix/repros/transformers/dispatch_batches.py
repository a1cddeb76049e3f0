"""Construct Trainer, train, and see that its data loader's options arrived."""

from __future__ import annotations

from typing import Any

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.transformers import _trainer

repro = Reproducer(_trainer.prepare)
repro.case("train")(_trainer.train)


@repro.case("split_batches", when=releases("transformers", since="4.35"))
def split_batches(rank: Rank) -> None:
    from transformers import TrainingArguments

    options = {"split_batches": True, "dispatch_batches": False}
    has_config = "accelerator_config" in TrainingArguments.__dataclass_fields__  # from 4.38
    arguments: dict[str, Any] = {"accelerator_config": dict(options)} if has_config else options
    accelerator = _trainer.new_trainer(rank, _trainer.llama(), **arguments).accelerator
    got = {name: getattr(accelerator, name) for name in options}
    require(got == options, f"accelerate was told {got}")


@repro.case("Accelerator without Trainer", healthy=True)
def plain_accelerator(rank: Rank) -> str:
    from accelerate import Accelerator

    _trainer.stay_in_one_process()
    return repr(Accelerator().dataloader_config)
