"""Take a step with each preference trainer, which must still be able to generate its samples."""

from __future__ import annotations

from typing import Any

from trainfix.repros.jobs import language
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.trl import _preferences
from trainfix.repros.trl._trainers import new_trainer

BEFORE_0_12 = releases("trl", fixed="0.12")
repro = Reproducer(_preferences.prepare)


@repro.case("DPO")
def dpo(rank: Rank) -> None:
    _preferences.check_dpo(_preferences.one_step(rank, "DPO", 1))


@repro.case("DPO, with accumulation", when=BEFORE_0_12)
def accumulating(rank: Rank) -> None:
    _preferences.check_dpo(_preferences.one_step(rank, "DPO", len(_preferences.PAIRS)))


@repro.case("ORPO and CPO", when=releases("trl", since="0.8.2", fixed="0.12"))
def others(rank: Rank) -> None:
    for kind in ("ORPO", "CPO"):
        _preferences.check_accumulation(rank, kind)


@repro.case("generate samples", healthy=True, when=BEFORE_0_12)
def generate(rank: Rank) -> Any:
    models = {name: _preferences.new_model() for name in ("model", "ref_model")}
    tokenizer = language.tokenizer("<p>", bos_token="f")
    options = {"max_length": 8, "max_prompt_length": 4}
    trainer = new_trainer(rank, "DPO", _preferences.PAIRS, tokenizer, options, **models)
    batch = trainer.data_collator(list(trainer.train_dataset))
    return trainer.get_batch_samples(trainer.model, batch)
