"""Take one step in several micro-batches, and compare with that step on the whole batch."""

from __future__ import annotations

import importlib
from typing import Any

from trainfix.repros.jobs import language
from trainfix.repros.jobs.accelerate import stay_in_one_process
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.trl import _preferences

TEMPLATE = "{% for turn in messages %}{{ turn['content'] }} <e> {% endfor %}"
ROLES = ("user", "assistant")
CHATS = [
    {"messages": [{"role": role, "content": text} for role, text in zip(ROLES, texts)]}
    for texts in _preferences.TEXTS
]
IS_EXPERIMENTAL = releases("trl", since="0.26")
repro = Reproducer(_preferences.prepare)


def distilled(rank: Rank, steps: int) -> Any:
    import datasets

    stay_in_one_process()
    trl = importlib.import_module(
        "trl.experimental.gkd" if IS_EXPERIMENTAL.covers_installed() else "trl"
    )
    args = trl.GKDConfig(
        str(rank.scratch),
        use_cpu=True,
        report_to=[],
        bf16=False,
        gradient_checkpointing=False,
        lmbda=0.0,  # the student generates nothing
        per_device_train_batch_size=len(CHATS) // steps,
        gradient_accumulation_steps=steps,
        **_preferences.ONE_STEP,
    )
    trainer = trl.GKDTrainer(
        model=_preferences.new_model(),
        teacher_model=language.llama(layers=2),
        args=args,
        train_dataset=datasets.Dataset.from_list(CHATS),
        processing_class=language.tokenizer("<p>", chat_template=TEMPLATE),
    )
    trainer.train()
    return trainer.model


@repro.case("GKD", when=releases("trl", since="0.12"))
def gkd(rank: Rank) -> None:
    _preferences.require_same(distilled(rank, len(CHATS)), distilled(rank, 1))


@repro.case("DPO and ORPO", when=releases("trl", fixed="0.20"))
def preferences(rank: Rank) -> None:
    _preferences.check_dpo(_preferences.one_step(rank, "DPO", len(_preferences.PAIRS)))
    _preferences.check_accumulation(rank, "ORPO")


@repro.case("DPO, which TRL has mended", healthy=True, when=releases("trl", since="0.14"))
def mended(rank: Rank) -> str:
    runs = (_preferences.one_step(rank, "DPO", steps) for steps in (len(_preferences.PAIRS), 1))
    return _preferences.require_same(*(trainer.model for trainer in runs))


@repro.case("no accumulation", healthy=True, when=releases("trl", fixed="0.14"))
def healthy(rank: Rank) -> str:
    return _preferences.check_dpo(_preferences.one_step(rank, "DPO", 1))
