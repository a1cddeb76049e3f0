"""TRL's runs keep the loss that they began with, whichever patches they are resumed under."""

import importlib
from functools import partial

from tests.real.footing_cases import CROSSINGS, moved, select
from trainfix.repros import training
from trainfix.repros.jobs import language
from trainfix.repros.kit.reproducer import Reproducer, releases, require
from trainfix.repros.trl import _grpo
from trainfix.repros.trl._trainers import new_trainer
from trainfix.repros.trl.dpo_chat_extra_eos import CHAT
from trainfix.repros.trl.dpo_keep_end import LONG, SHORT
from trainfix.repros.trl.gkd_generation_prompt import CHAT as MESSAGES
from trainfix.repros.trl.gkd_generation_prompt import TURNS

repro = Reproducer(lambda: importlib.import_module("transformers.trainer"))
STEPS = {"max_steps": 2, "save_steps": 1, "optim": "sgd", "learning_rate": 0.1}


def dpo(rank, row, **options):
    tokenizer = language.tokenizer("<p>", chat_template=TURNS)
    models = {"model": language.llama(), "ref_model": language.llama()}
    return new_trainer(rank, "DPO", [row], tokenizer, {**STEPS, **options}, **models)


def sft(rank):
    options = {**STEPS, "dataset_kwargs": {"skip_prepare_dataset": True}}
    rows = [{"input_ids": [2, 3, 4, 5], "labels": [-100, -100, 4, 5]}]
    return new_trainer(
        rank, "SFT", rows, language.tokenizer("<p>"), options, model=language.llama()
    )


def gkd(rank, ending="", beta=0.5):
    tokenizer = language.tokenizer("<p>", chat_template=TURNS + ending)
    models = {"model": language.llama(), "teacher_model": language.llama(layers=2)}
    options = {
        **STEPS,
        "lmbda": 0.0,
        "beta": beta,
        "dataset_kwargs": {"skip_prepare_dataset": True},
    }
    return new_trainer(rank, "GKD", [MESSAGES], tokenizer, options, **models)


def grpo(rank, batch):
    return _grpo.new_trainer(rank, [0.0, 5.0], per_device_train_batch_size=batch, **STEPS)


def cross(rank, job):
    def train(checkpoint=None):
        trainer = job(rank)
        trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        return training.digest(training.weights_of(trainer.model))

    ends = set()
    for number, (written_with, resumed_with) in enumerate(CROSSINGS):
        select(written_with)
        unbroken = train()
        ends.add(unbroken)
        copy = moved(rank.scratch / "checkpoint-1", written_with).rename(rank.scratch / f"{number}")
        select(resumed_with)
        require(train(copy) == unbroken, f"from {written_with} to {resumed_with} it ends elsewhere")
    require(len(ends) == 2, "the two sets train alike, so this shows nothing")


JOBS = {
    "DPO on chat rows": (partial(dpo, row=CHAT), "0.12", "0.14"),
    "DPO on long rows": (partial(dpo, row=LONG, max_length=8), "0.12", "0.14"),
    "DPO's divergence": (
        partial(dpo, row=SHORT, f_divergence_type="js_divergence"),
        "0.28",
        "0.29",
    ),
    "SFT with labels": (sft, "0.12", "0.16.1"),
    "GKD's mixture": (partial(gkd, beta=0.1), "0.12", "0.16"),
    "GKD's rows": (partial(gkd, ending="{{ 'f' if add_generation_prompt }}"), "0.12", "0.13"),
    "GRPO's scores": (partial(grpo, batch=1), "0.14", "0.15"),
    "GRPO's advantages": (partial(grpo, batch=2), "0.22", "0.22.2"),
}
for name, (job, since, fixed) in JOBS.items():
    repro.case(name, when=releases("trl", since=since, fixed=fixed))(partial(cross, job=job))
