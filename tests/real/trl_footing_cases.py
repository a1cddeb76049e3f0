"""TRL's runs keep the loss that they began with, whichever patches they are resumed under."""

from functools import partial

from tests.real.footing_cases import CROSSINGS, moved, select
from trainfix.repros import training
from trainfix.repros.jobs import texts, trl
from trainfix.repros.kit.reproducer import releases, require
from trainfix.repros.trl.dpo_chat_extra_eos import CHAT
from trainfix.repros.trl.dpo_keep_end import LONG, SHORT
from trainfix.repros.trl.gkd_generation_prompt import CHAT as MESSAGES
from trainfix.repros.trl.grpo_scale_rewards import rewarding

repro = trl.reproducer()
STEPS = {"max_steps": 2, "save_steps": 1}
UNPREPARED = {**STEPS, "dataset_kwargs": {"skip_prepare_dataset": True}}


def dpo(rank, row, **options):
    return trl.new_trainer(rank, trl.DPO, [row], **STEPS, **options)


def sft(rank):
    rows = [{"input_ids": [2, 3, 4, 5], "labels": [-100, -100, 4, 5]}]
    return trl.new_trainer(rank, trl.SFT, rows, **UNPREPARED)


def gkd(rank, ending="", beta=0.5):
    tokenizer = texts.tokenizer(chat_template=texts.TURNS + ending)
    return trl.new_trainer(rank, trl.GKD, [MESSAGES], tokenizer, beta=beta, **UNPREPARED)


def grpo(rank, batch):
    return rewarding(rank, [0.0, 5.0], trl.GRPO._replace(batch=batch), **STEPS)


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
        saved = moved(rank.scratch / "run/checkpoint-1", written_with)
        copy = saved.rename(rank.scratch / f"{number}")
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
