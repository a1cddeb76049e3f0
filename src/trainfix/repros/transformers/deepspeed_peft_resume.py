"""Resume LoRA under DeepSpeed, and compare with the unbroken run."""

from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.core.errors import TrainfixError
from trainfix.repros.jobs import trainer_deepspeed
from trainfix.repros.jobs.language import llama
from trainfix.repros.jobs.trainer import checkpoint, new_trainer, resume
from trainfix.repros.jobs.trainer_deepspeed import zero_job
from trainfix.repros.kit.reproducer import Rank, Reproducer, Wrong, releases, require

REFUSES = releases("transformers", since="4.37", fixed="4.38")  # later ones load what there is
JOB = zero_job()
repro = Reproducer(trainer_deepspeed.prepare)


def adapted(*targets: str) -> Any:
    import peft

    config = peft.LoraConfig(r=2, target_modules=list(targets), task_type="CAUSAL_LM")
    return peft.get_peft_model(llama(), config)


@repro.case("LoRA")
def lora(rank: Rank) -> None:
    resume(rank, JOB, partial(adapted, "v_proj"), **trainer_deepspeed.join(rank, JOB))


@repro.case("an adapter that the checkpoint lacks stays refused", when=REFUSES)
def other_adapter(rank: Rank) -> None:
    lora(rank)
    wider = new_trainer(rank, JOB, adapted("q_proj", "v_proj"), **trainer_deepspeed.join(rank, JOB))
    try:
        wider.train(checkpoint(rank, 2))
    except (TrainfixError, RuntimeError) as error:
        require("q_proj.lora_A" in str(error), f"the error is {error}")
    else:
        raise Wrong("it resumed without a trainable weight")


@repro.case("no PEFT", healthy=True)
def healthy(rank: Rank) -> str:
    return resume(rank, JOB, llama, **trainer_deepspeed.join(rank, JOB))
