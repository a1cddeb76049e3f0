"""Resume a PEFT model that has several adapters, and compare with the unbroken run."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any, Sequence

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.transformers import _trainer


def prepare() -> None:
    _trainer.prepare()
    importlib.import_module("peft")


repro = Reproducer(prepare)


def adapted(names: Sequence[str], trained: str) -> Any:
    import peft

    config = partial(peft.LoraConfig, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    model = peft.get_peft_model(_trainer.llama(), config(), adapter_name=names[0])
    for name in names[1:]:
        model.add_adapter(name, config())
    model.set_adapter(trained)
    return model


def resume(names: Sequence[str], trained: str, rank: Rank) -> str:
    unbroken, resumed = adapted(names, trained), adapted(names, trained)
    _trainer.new_trainer(rank, unbroken, save_strategy="steps", save_steps=2).train()
    saved = str(rank.scratch / "run" / "checkpoint-2")
    _trainer.new_trainer(rank, resumed).train(resume_from_checkpoint=saved)
    got, want = (training.digest(training.weights_of(one)) for one in (resumed, unbroken))
    require(got == want, "the resumed run differs")
    return got


repro.case("beside a frozen reference")(partial(resume, ["default", "ref"], "default"))
repro.case("one adapter", healthy=True)(partial(resume, ["default"], "default"))
repro.case("only named adapters", healthy=True)(partial(resume, ["new", "ref"], "new"))
repro.case("the other one trains", healthy=True)(partial(resume, ["default", "new"], "new"))
