"""A resumed run compares `eval_loss` with its best so far, so that keeps its scale."""

from tests.real.patch_sets import OLD, TODAY, select
from trainfix.repros.jobs.trainer import checkpoint, new_trainer, prepare, trained
from trainfix.repros.kit.reproducer import Reproducer, require
from trainfix.repros.transformers.eval_loss_times_ranks import JOB, ROWS, Classifier, mean

repro = Reproducer(prepare)


def last_loss(rank, resume_at=None):
    options = {"max_steps": 2, "save_steps": 1}
    trainer = new_trainer(rank, JOB, Classifier(mean), ROWS, **options)
    trainer.eval_dataset, trainer.args.eval_strategy, trainer.args.eval_steps = ROWS, "steps", 1
    trained(trainer, checkpoint(rank, resume_at))
    return [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry][-1]


@repro.case("in both directions", ranks=2)
def cross(rank):
    losses = {}
    for written_with, resumed_with in ((TODAY, OLD), (OLD, TODAY)):
        select(written_with)
        losses[written_with] = last_loss(rank)
        select(resumed_with)
        got = last_loss(rank, 1)
        require(got == losses[written_with], f"it is {got}, and was {losses[written_with]}")
    require(losses[OLD] == 2 * losses[TODAY], f"the unbroken runs give {losses}")
