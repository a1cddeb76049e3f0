"""A run is begun under one set of patches and resumed under another. It must end as if unbroken."""

import itertools
import json
import shutil
from functools import partial

import torch

import trainfix
from tests.real.patch_sets import OLD, TODAY, Log, select
from trainfix.patches._footing.files import NAME as NOTE
from trainfix.repros.jobs import language
from trainfix.repros.jobs.accelerate import new_accelerator
from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import EOS, texts
from trainfix.repros.jobs.trainer import new_trainer, prepare, trained
from trainfix.repros.kit.reproducer import Reproducer, releases, require

repro = Reproducer(prepare)
BEFORE_NOTES = "0.4.0 with no note"
CROSSINGS = [(TODAY, OLD), (OLD, TODAY), (BEFORE_NOTES, TODAY)]


def moved(checkpoint, written_with):
    """Elsewhere, as from a remote store."""
    copy = checkpoint.with_name(f"copy-of-{checkpoint.name}")
    shutil.copytree(checkpoint, copy)
    keys = set(json.loads((copy / NOTE).read_text())) - {"seeds"}
    require(keys == {"format", "patches", "seal"}, f"the note holds {keys}")
    require("/" not in (copy / NOTE).read_text(), "the note holds a path")
    if written_with == BEFORE_NOTES:
        (copy / NOTE).unlink()
    return copy


def fine_tune(rank, resume=None):
    """It meets the bugs of the steps, of the order and of the loss."""
    from transformers import DataCollatorForLanguageModeling

    rows = [{"input_ids": [*row["input_ids"][1:].tolist(), EOS]} for row in texts([0] * 7)]
    job = trainer_job(model="gpt2", accumulation=4, order="random", scheduler="linear")
    options = {"num_train_epochs": 4, "data_seed": 7, "logging_steps": 2}
    trainer = new_trainer(rank, job, None, rows, **options, **({} if resume else {"save_steps": 1}))
    trainer.data_collator = DataCollatorForLanguageModeling(language.tokenizer("<e>"), mlm=False)
    return trained(trainer, resume and str(resume)), trainer.state.global_step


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
    def rows(saved=None):
        torch.manual_seed(5)
        accelerator = new_accelerator(rank)
        loader = accelerator.prepare(torch.utils.data.DataLoader(range(16), shuffle=True))
        if saved is None:
            accelerator.save_state(rank.scratch / "state")
            accelerator.wait_for_everyone()
            return list(map(int, itertools.islice(loader, 3, None)))
        accelerator.load_state(saved)
        return list(map(int, accelerator.skip_first_batches(loader, 3)))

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


def with_a_text_editor(path):
    state = {**json.loads(path.read_text()), "log_history": [], "save_steps": 100}
    path.write_text(json.dumps(state).replace(".0,", ","))


def through_its_class(path):
    from transformers import TrainerState

    state = TrainerState.load_from_json(path)
    state.save_steps = 100
    state.save_to_json(path)


def resume_after_an_edit(rank, written_with, edit):
    select(written_with)
    unbroken = fine_tune(rank)
    copy = moved(rank.scratch / "run" / "checkpoint-2", written_with)
    select(TODAY)
    edit(copy / "trainer_state.json")
    require(fine_tune(rank, copy) == unbroken, "it ends elsewhere")


for written_with, edit in ((TODAY, with_a_text_editor), (BEFORE_NOTES, through_its_class)):
    repro.case(f"a state that is edited {edit.__name__.replace('_', ' ')}")(
        partial(resume_after_an_edit, written_with=written_with, edit=edit)
    )


@repro.case("a state that is saved over without trainfix")
def saved_over(rank):
    select(TODAY)
    fine_tune(rank)
    folder = rank.scratch / "run" / "checkpoint-3"
    stale = (folder / NOTE).read_text()
    select(OLD)
    unbroken = fine_tune(rank)
    copy = moved(folder, OLD)
    (copy / NOTE).write_text(stale)
    select(TODAY)
    require(fine_tune(rank, copy) == unbroken, "it followed another run's note")


@repro.case("accelerate, with other seeds", ranks=2, when=releases("accelerate", fixed="1.6"))
def with_other_seeds(rank):
    def start(seed):
        torch.manual_seed(seed)
        accelerator = new_accelerator(rank)
        return accelerator, accelerator.prepare(
            torch.utils.data.DataLoader(range(16), shuffle=True)
        )

    select(TODAY)
    accelerator, loader = start(5)
    unbroken = list(map(int, loader))
    torch.manual_seed(0)  # as for the samples of a validation
    accelerator.save_state(rank.scratch / "state")
    accelerator.wait_for_everyone()
    accelerator, loader = start(6)  # as a script does that draws its seed
    accelerator.load_state(rank.scratch / "state")
    resumed = list(map(int, accelerator.skip_first_batches(loader, 3)))
    require(resumed == unbroken[3:], "it went on with other rows")


@repro.case("accelerate, with Trainer's collator")
def with_the_collator(rank):
    from transformers import DataCollatorForLanguageModeling

    def labels(act):
        collate = DataCollatorForLanguageModeling(language.tokenizer("<e>"), mlm=False)
        accelerator, rows = new_accelerator(rank), [{"input_ids": [2, EOS]}]
        loader = accelerator.prepare(torch.utils.data.DataLoader(rows, collate_fn=collate))
        getattr(accelerator, act)(rank.scratch / "state")
        return next(iter(loader))["labels"].tolist()

    for written_with, resumed_with, last in ((TODAY, OLD, EOS), (OLD, TODAY, -100)):
        select(written_with)
        unbroken = labels("save_state")
        select(resumed_with)
        require(labels("load_state") == unbroken == [[2, last]], "it went on with other labels")
