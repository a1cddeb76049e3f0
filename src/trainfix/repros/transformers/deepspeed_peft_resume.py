"""Resume LoRA under DeepSpeed, and compare with the unbroken run."""

from __future__ import annotations

from typing import Any

from trainfix.core.errors import TrainfixError
from trainfix.repros import training
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, Wrong, releases, require
from trainfix.repros.transformers import _trainer

REFUSES = releases("transformers", since="4.37", fixed="4.38")  # later ones load what there is
repro = Reproducer(_trainer.prepare_with_deepspeed)


def train(rank: Rank, targets: list[str], resumes: bool = False) -> str:
    import peft

    model: Any = _trainer.llama()
    if targets:
        config = peft.LoraConfig(r=2, target_modules=targets, task_type="CAUSAL_LM")
        model = peft.get_peft_model(model, config)
    options = _trainer.deepspeed_options(STOCK._replace(stage=2, ranks=1))
    saving = {"save_strategy": "no" if resumes else "steps", "save_steps": 2}
    trainer = _trainer.new_trainer(rank, model, **saving, **options)
    trainer.train(str(rank.scratch / "run" / "checkpoint-2") if resumes else None)
    return training.digest(training.weights_of(model))


def resume(rank: Rank, targets: list[str]) -> str:
    startup.join(rank)
    unbroken = train(rank, targets)
    require(train(rank, targets, resumes=True) == unbroken, "the resumed run differs")
    return unbroken


@repro.case("LoRA")
def lora(rank: Rank) -> None:
    resume(rank, ["v_proj"])


@repro.case("an adapter that the checkpoint lacks stays refused", when=REFUSES)
def other_adapter(rank: Rank) -> None:
    resume(rank, ["v_proj"])
    try:
        train(rank, ["q_proj", "v_proj"], resumes=True)
    except (TrainfixError, RuntimeError) as error:
        require("q_proj.lora_A" in str(error), f"the error is {error}")
    else:
        raise Wrong("it resumed without a trainable weight")


@repro.case("no PEFT", healthy=True)
def healthy(rank: Rank) -> str:
    return resume(rank, [])
