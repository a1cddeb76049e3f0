"""Resumes of a Lightning run that draws random numbers, and that cross sets of patches."""

import json
import time
from functools import partial
from unittest import mock

import fsspec
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

import trainfix
from tests.real.patch_sets import OLD, TODAY, Log, select
from trainfix.patches.lightning import _gathering
from trainfix.repros.jobs.lightning import on_ranks
from trainfix.repros.kit.reproducer import require
from trainfix.repros.lightning import _fitting
from trainfix.repros.lightning._fitting import BATCH_SIZE, SAMPLES
from trainfix.repros.lightning.resume_mid_epoch import Rows, Stream
from trainfix.repros.lightning.resume_random_state import drawing, seeded_fit

PACKAGE = "pytorch_lightning"
repro = _fitting.reproducer(PACKAGE)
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
    options, stops = partial(on_ranks, PACKAGE, rank), {"epoch-1": 4, "step-6": 6}
    same_rest(rank, lambda: shuffled(range(2 * SAMPLES)), stops, every_rank_saves, options)


@repro.case("the first rank saves alone, and the other only meets its barrier", ranks=2)
def saves_alone(rank):
    model = drawing(PACKAGE)()
    seeded_fit(PACKAGE, model, shuffled(), **on_ranks(PACKAGE, rank))
    naps, so_far = mock.Mock(wraps=time.sleep), []
    _gathering.WAIT_SECONDS = 1
    _gathering.time = mock.Mock(monotonic=time.monotonic, sleep=naps)
    for _ in range(3):
        if rank.number == 0:
            model.trainer.save_checkpoint(rank.scratch / "alone")
        else:
            model.trainer.strategy.barrier()
        so_far.append(naps.call_count)
    saved = torch.load(rank.scratch / "alone", weights_only=True)["trainfix"]["random"]
    require(saved["ranks"] == {}, "one rank's state is saved")
    require(so_far[0] == so_far[-1], f"later saves waited too: {so_far}")


def under(patches, folder=None, resume=None):
    """It meets the bug of the short window. Five batches make two windows and a rest."""
    select(patches)
    model = _fitting.recorder(PACKAGE, folder)()
    loader = DataLoader(range(10), BATCH_SIZE)
    seeded_fit(PACKAGE, model, loader, resume, accumulate_grad_batches=2)
    return model.weight.item()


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
    weight = under(TODAY, rank.scratch)
    log = Log()
    got = under(OLD, resume=in_a_remote_store(rank.scratch / "epoch-0"))
    require(got == weight, f"it ends at {got}, for {weight}")
    require(sum("this run keeps" in line for line in log.lines) == 1, f"it says {log.lines}")


@repro.case("begun under the old defaults, with a note or with none, and resumed under today's")
def to_todays(rank):
    want = under(OLD, rank.scratch)
    for has_note in (True, False):
        log, folder = Log(), rank.scratch / str(has_note)
        got = under(TODAY, folder, in_a_remote_store(rank.scratch / "step-4", has_note))
        require(got == want, f"it ends at {got}, for {want}")
        require(sum("this run keeps" in line for line in log.lines) == 1, f"it says {log.lines}")
        noted = torch.load(folder / "step-6", weights_only=True)["trainfix"]["patches"]
        require(
            not any(on for patch_id, on in noted.items() if "lightning" in patch_id),
            f"it notes {noted}",
        )


def resumed_from(folder, name, first, second, is_patched=False):
    """The rows of the run that saved and of its resume, and what trainfix says of their order."""
    trainfix.revert()
    if is_patched:
        trainfix.apply()
    options = {"max_epochs": 2, "val_check_interval": 1}
    unbroken = seeded_fit(PACKAGE, _fitting.recorder(PACKAGE, folder)(), first, **options)
    require(("trainfix" in torch.load(folder / name)) == is_patched, "the wrong run saved it")
    trainfix.apply()
    log = Log()
    got = seeded_fit(PACKAGE, _fitting.recorder(PACKAGE)(), second, folder / name, **options)
    return (
        [*map(int, unbroken)],
        [*map(int, got)],
        [line for line in log.lines if " skips " in line],
    )


@repro.case("a checkpoint written without trainfix")
def without_trainfix(rank):
    loaders = [(_fitting.shuffled, 6), (shuffled, 1), (lambda: DataLoader(Rows(), BATCH_SIZE), 5)]
    for loader, batches in loaders:
        folder = rank.scratch / str(batches)
        unbroken, got, _ = resumed_from(folder, f"step-{batches}", loader(), loader())
        want = unbroken[batches * BATCH_SIZE :]
        require(got == want, f"after {batches} batches it trains on {got}, for {want}")


@repro.case("scripts that skip for themselves, where no saved batch can show it")
def skips_unseen(rank):
    turned = [*range(BATCH_SIZE, SAMPLES), *range(BATCH_SIZE)]
    scripts = [
        (Rows(), DataLoader(Rows(), BATCH_SIZE, sampler=turned), False),
        (Rows(), DataLoader(Rows(BATCH_SIZE), BATCH_SIZE), False),
        (Rows(), DataLoader(torch.utils.data.Subset(Rows(), turned), BATCH_SIZE), False),
        (Stream(), DataLoader(Stream(BATCH_SIZE), BATCH_SIZE), False),
        (Rows(noise=0.5), DataLoader(Rows(BATCH_SIZE, noise=0.5), BATCH_SIZE), True),
    ]
    for at, (rows, rest, is_patched) in enumerate(scripts):
        first, folder = DataLoader(rows, BATCH_SIZE), rank.scratch / str(at)
        _, got, said = resumed_from(folder, "validation-1", first, rest, is_patched)
        require(got[:6] == turned[:6], f"script {at} trains on {got}")
        require(len(said) == 1 and "skips no batch" in said[0], f"script {at} is told {said}")
