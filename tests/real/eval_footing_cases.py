"""A resumed run compares `eval_loss` with its best so far, so that keeps its scale."""

import torch

from tests.real.footing_cases import OLD, TODAY, select
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import Reproducer, require
from trainfix.repros.transformers import eval_loss_times_ranks as classifier

repro = Reproducer(classifier.prepare)
ROWS = [{"logits": x, "labels": y} for x, y in zip(classifier.LOGITS, classifier.LABELS)]


def last_loss(rank, checkpoint=None):
    from transformers import Trainer, TrainingArguments

    class Stateless(Trainer):
        def _load_optimizer_and_scheduler(self, checkpoint):
            """On the CPU several ranks cannot load it, and at a constant rate SGD has none."""

    options = {"use_cpu": True, "ddp_backend": "gloo", "report_to": [], "disable_tqdm": True}
    options.update(max_steps=2, save_steps=1, eval_strategy="steps", eval_steps=1)
    options.update(optim="sgd", lr_scheduler_type="constant")
    arguments = TrainingArguments(str(rank.scratch / "run"), **options)
    model = classifier.Classifier(classifier.mean)
    trainer = Stateless(model, arguments, train_dataset=ROWS, eval_dataset=ROWS)
    trainer.train(checkpoint and str(rank.scratch / "run" / checkpoint))
    torch.distributed.barrier()
    return [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry][-1]


@repro.case("in both directions", ranks=2)
def cross(rank):
    join_ranks(rank)
    losses = {}
    for written_with, resumed_with in ((TODAY, OLD), (OLD, TODAY)):
        select(written_with)
        losses[written_with] = last_loss(rank)
        select(resumed_with)
        got = last_loss(rank, "checkpoint-1")
        require(got == losses[written_with], f"it is {got}, and was {losses[written_with]}")
    require(losses[OLD] == 2 * losses[TODAY], f"the unbroken runs give {losses}")
