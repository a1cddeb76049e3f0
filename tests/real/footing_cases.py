"""A run is begun under one set of patches and resumed under another. It must end as if unbroken."""

import itertools
import json
import logging
import shutil
from functools import partial

import torch

import trainfix
from trainfix.core import notices
from trainfix.patches._footing.files import NAME as NOTE
from trainfix.repros import training
from trainfix.repros.kit.reproducer import Reproducer, releases, require
from trainfix.repros.transformers import _tiny
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import gpt2

repro = Reproducer(whole.prepare)
TODAY, OLD, BEFORE_NOTES = "today's", "0.4.0", "0.4.0 with no note"
CROSSINGS = [(TODAY, OLD), (OLD, TODAY), (BEFORE_NOTES, TODAY)]
EOS = 1


class Log(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines = []
        logging.getLogger("trainfix").addHandler(self)

    def emit(self, record):
        self.lines.append(record.getMessage())


def select(patches):
    trainfix.revert()
    notices.forget()
    trainfix.apply(defaults=None if patches == TODAY else OLD)


def moved(checkpoint, written_with):
    """Elsewhere, as from a remote store."""
    copy = checkpoint.with_name(f"copy-of-{checkpoint.name}")
    shutil.copytree(checkpoint, copy)
    require(set(json.loads((copy / NOTE).read_text())) == {"format", "patches", "seal"}, "keys")
    require("/" not in (copy / NOTE).read_text(), "the note holds a path")
    if written_with == BEFORE_NOTES:
        (copy / NOTE).unlink()
    return copy


def fine_tune(rank, resume=None):
    """It meets the bugs of the steps, of the order and of the loss."""
    from transformers import DataCollatorForLanguageModeling, Trainer

    rows = [{"input_ids": [*row["input_ids"][1:].tolist(), EOS]} for row in whole.texts([0] * 7)]
    options = {"num_train_epochs": 4, "lr_scheduler_type": "linear", "data_seed": 7}
    options.update({} if resume else {"save_strategy": "steps", "save_steps": 1})
    sampler = {"_get_train_sampler": Trainer._get_train_sampler}
    trainer = whole.new_trainer(rank, gpt2(), rows, sampler, **options)
    trainer.args.max_steps = -1
    trainer.data_collator = DataCollatorForLanguageModeling(_tiny.tokenizer("<e>"), mlm=False)
    trainer.train(resume_from_checkpoint=resume and str(resume))
    return training.digest(training.weights_of(trainer.model)), trainer.state.global_step


def cross_with_trainer(rank, written_with, resumed_with):
    select(resumed_with)
    afresh, _ = fine_tune(rank)
    select(written_with)
    unbroken, steps = fine_tune(rank)
    require(afresh != unbroken, "the two sets train alike, so this shows nothing")
    select(resumed_with)
    log = Log()
    for step in range(1, steps):
        copy = moved(rank.scratch / "run" / f"checkpoint-{step}", written_with)
        require(fine_tune(rank, copy) == (unbroken, steps), f"from step {step} it ends elsewhere")
    require(sum("this run keeps" in line for line in log.lines) == 1, f"it said {log.lines}")
    require(fine_tune(rank)[0] == afresh, "the next run is on that footing too")


def cross_with_accelerate(rank, written_with, resumed_with):
    from accelerate import Accelerator

    def rows(saved=None):
        torch.manual_seed(5)
        accelerator = Accelerator(cpu=True)
        loader = accelerator.prepare(torch.utils.data.DataLoader(range(16), shuffle=True))
        if saved is None:
            accelerator.save_state(rank.scratch / "state")
            accelerator.wait_for_everyone()
            return list(map(int, itertools.islice(loader, 3, None)))
        accelerator.load_state(saved)
        return list(map(int, accelerator.skip_first_batches(loader, 3)))

    training.join_ranks(rank)
    select(resumed_with)
    afresh = rows()
    select(written_with)
    unbroken = rows()
    require(afresh != unbroken, "the two sets shuffle alike, so this shows nothing")
    if rank.number == 0:
        moved(rank.scratch / "state", written_with)
    torch.distributed.barrier()
    select(resumed_with)
    require(rows(rank.scratch / "copy-of-state") == unbroken, "it went on with other rows")


for crossing in CROSSINGS:
    name = "from {} to {}".format(*crossing)
    sets = dict(zip(("written_with", "resumed_with"), crossing))
    repro.case(f"Trainer, {name}")(partial(cross_with_trainer, **sets))
    repro.case(f"accelerate, {name}", ranks=2, when=releases("accelerate", fixed="1.6"))(
        partial(cross_with_accelerate, **sets)
    )


@repro.case("a checkpoint loads without trainfix")
def without_trainfix(rank):
    select(TODAY)
    fine_tune(rank)
    trainfix.revert()
    trainfix.apply("transformers-resume-weights-only")  # or old releases load none of their own
    _, steps = fine_tune(rank, rank.scratch / "run" / "checkpoint-1")
    require(steps > 1, "it took no step")
