"""Resumes of a Lightning run that draws random numbers, and that cross sets of patches."""

import json
import logging
import time
from functools import partial

import fsspec
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

import trainfix
from trainfix.core import notices
from trainfix.patches._lightning import gathering
from trainfix.repros._lightning import fitting
from trainfix.repros._lightning.fitting import BATCH_SIZE, SAMPLES
from trainfix.repros._lightning.resume_random_state import drawing, seeded_fit
from trainfix.repros.kit.reproducer import require

PACKAGE = "pytorch_lightning"
repro = fitting.reproducer(PACKAGE)
TODAY, OLD = None, "0.4.0"
STOPS = {"step-1": 1, "epoch-1": 4, "step-5": 5, "step-6": 6, "validation-6": 6, "validation-8": 8}


class Augmented(torch.utils.data.Dataset):
    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        return index + torch.rand(())


def shuffled(rows=range(SAMPLES), **options):
    return DataLoader(rows, BATCH_SIZE, shuffle=True, **options)


def same_rest(rank, loader, stops=STOPS, model=drawing, options=dict):
    def run(folder=None, resume=None):
        every = {"val_check_interval": 2, **options()}
        return seeded_fit(PACKAGE, model(PACKAGE, folder)(), loader(), resume, **every)

    unbroken = run(rank.scratch)
    for name, batches in stops.items():
        got = run(rank.scratch / f"after-{name}", rank.scratch / name)
        require(got == unbroken[batches:], f"from {name}: {got[:1]}, for {unbroken[batches]}")
    if "step-5" in stops:
        got = run(None, rank.scratch / "after-step-5" / "step-7")
        require(got == unbroken[7:], f"resumed twice in an epoch: {got[:1]}, for {unbroken[7]}")


@repro.case("shuffled and augmented, from every kind of checkpoint")
def anywhere(rank):
    same_rest(rank, lambda: shuffled(Augmented()))


@repro.case("with a worker, and `max_steps`")
def with_a_worker(rank):
    options = {"max_epochs": -1, "max_steps": 12}
    same_rest(rank, lambda: shuffled(Augmented(), num_workers=1), options=options.copy)


@repro.case("with a persistent worker")
def persistent(rank):
    same_rest(rank, lambda: shuffled(num_workers=1, persistent_workers=True))


@repro.case("hooks that seed, and an early look at the loader")
def seeding(rank):
    def reseeding(package, folder):
        class Reseeding(drawing(package, folder)):
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), self.trainer.estimated_stepping_batches)

            def on_train_start(self):
                torch.manual_seed(5)

            def on_train_epoch_start(self):
                if self.current_epoch == 1:
                    torch.manual_seed(6)

        return Reseeding

    same_rest(rank, shuffled, model=reseeding)


@repro.case("a script that seeds by the step at which it starts", healthy=True)
def seeds_by_step(rank):
    class Seeding(drawing(PACKAGE, rank.scratch)):
        def on_train_start(self):
            pl.seed_everything(100 + self.global_step)

    runs = (None, rank.scratch / "epoch-1")
    return [seeded_fit(PACKAGE, Seeding(), shuffled(), resume) for resume in runs]


def every_rank_saves(package, folder):
    class Saver(drawing(package)):
        def save_as(self, name):
            if folder:
                self.trainer.save_checkpoint(folder / name)

    return Saver


@repro.case("two ranks whose generators stand apart", ranks=2)
def two_ranks(rank):
    options, stops = partial(fitting.on_ranks, PACKAGE, rank), {"epoch-1": 4, "step-6": 6}
    same_rest(rank, lambda: shuffled(range(2 * SAMPLES)), stops, every_rank_saves, options)


@repro.case("the first rank saves alone, and the other only meets its barrier", ranks=2)
def saves_alone(rank):
    model = drawing(PACKAGE)()
    seeded_fit(PACKAGE, model, shuffled(), **fitting.on_ranks(PACKAGE, rank))
    gathering.WAIT_SECONDS, start = 0.5, time.monotonic()
    if rank.number == 0:
        model.trainer.save_checkpoint(rank.scratch / "alone")
    else:
        model.trainer.strategy.barrier()
    saved = torch.load(rank.scratch / "alone", weights_only=True)["trainfix"]["random"]
    require(saved["ranks"] == {} and time.monotonic() - start < 60, "one rank's state is saved")


class Log(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines = []
        logging.getLogger("trainfix").addHandler(self)

    def emit(self, record):
        self.lines.append(record.getMessage())


def under(patches, folder=None, resume=None):
    """It meets the bugs of the order and of the updates. Five batches make a window and a rest."""
    trainfix.revert()
    notices.forget()
    trainfix.apply(defaults=patches)
    model = drawing(PACKAGE, folder)()
    seen = seeded_fit(PACKAGE, model, shuffled(range(10)), resume, accumulate_grad_batches=2)
    return seen, model.weight.item()


def in_a_remote_store(path, has_note=True):
    checkpoint = torch.load(path, weights_only=True)
    note = checkpoint["trainfix"]
    require(json.loads(json.dumps(note)) == note, "the note is not plain data")
    require(str(path.parent) not in json.dumps(note), "the note holds a path")
    if not has_note:
        del checkpoint["trainfix"]
    with fsspec.open("memory://bucket/copy.ckpt", "wb") as file:
        torch.save(checkpoint, file)
    return "memory://bucket/copy.ckpt"


@repro.case("begun under today's defaults, and resumed under the old")
def to_the_old(rank):
    seen, weight = under(TODAY, rank.scratch)
    log = Log()
    got = under(OLD, resume=in_a_remote_store(rank.scratch / "step-4"))
    require(got == (seen[7:], weight), f"it ends at {got[1]}, for {weight}")
    require(sum("this run keeps" in one for one in log.lines) == 1, f"it says {log.lines}")


@repro.case("begun under the old defaults, with a note or with none, and resumed under today's")
def to_todays(rank):
    under(OLD, rank.scratch)
    want = under(OLD, resume=rank.scratch / "step-4")
    for has_note in (True, False):
        log, folder = Log(), rank.scratch / str(has_note)
        got = under(TODAY, folder, in_a_remote_store(rank.scratch / "step-4", has_note))
        require(got == want, f"it ends at {got[1]}, for {want[1]}")
        require(sum("this run keeps" in one for one in log.lines) == 1, f"it says {log.lines}")
        noted = torch.load(folder / "step-6", weights_only=True)["trainfix"]["patches"]
        require(not any(on for one, on in noted.items() if "lightning" in one), f"it notes {noted}")
