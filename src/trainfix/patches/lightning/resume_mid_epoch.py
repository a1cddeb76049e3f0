"""What `limits` leaves out.

A checkpoint cannot confirm that the loader has started over if it was written without this patch,
or if the rows' augmentation cannot be replayed. Then the patch warns, and skips only under torch's
own samplers, and if the dataset holds no count of the run's steps or rows. Name the patch to have a
checkpoint that was written without it skip under any loader.
"""

from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch
from trainfix.core.errors import warn
from trainfix.patches._footing import lightning as footing
from trainfix.patches.lightning import _loaders, _plain_order
from trainfix.patches.lightning._library import NEWEST
from trainfix.patches.lightning._openings import Openings
from trainfix.patches.lightning._package import Package, for_each_package

ENTRY = "opening"
_NOTHING = object()
_UNSURE = (
    "skips the batches that were trained on, as torch's sampler has started over. The checkpoint "
    "cannot confirm it: if the dataset moves on by itself on a resume, turn this patch off."
)
_UNKNOWN = (
    "skips no batch: the checkpoint cannot show whether the loader has started over. If the script "
    "does not restore its place, this epoch may repeat rows."
)
_ELSEWHERE = (
    "skips no batch: the loader does not open as it did in the checkpoint's epoch. If the script "
    "does not restore its place, seed its order."
)


@for_each_package
def declare(package: Package) -> Patch:
    loop = f"{package.trainer}.loops.training_epoch_loop:_TrainingEpochLoop"
    fit_loop = f"{package.trainer}.loops.fit_loop:_FitLoop"
    sampler_epoch = package.patch_id("resume-sampler-epoch")
    patch = Patch(
        package.patch_id("resume-mid-epoch"),
        summary="A resume in mid-epoch trains on the epoch's first batches again, not on its last",
        symptoms=[SILENT],
        cause="The count of batches is restored, and the loader starts over. Before 2.5 a "
        "checkpoint from `on_train_batch_end` also counts one batch too few. With `max_steps`, "
        "one from an epoch's end is taken for one from inside it, which costs the next epoch.",
        fix="Reads past the batches that were trained on, if the loader opens with the batch that "
        "opened that epoch. One that opens with another has its own place, and is left alone.",
        affects=package.releases(open_through=NEWEST),
        meets=common("a resume in mid-epoch"),
        default_since="0.6.0",
        needs=[sampler_epoch],
        unpatched="a resume in mid-epoch repeated the first batches of that epoch, and left out "
        "its last.",
        limits="The trained batches are read again once, which takes time. It skips nothing, and "
        "warns, if the loader's order cannot be repeated, as with an unseeded sampler. It leaves "
        "alone a loader, sampler or dataset that has `load_state_dict`, and a `training_step` "
        "that takes `dataloader_iter`. Gradients of an unfinished accumulation window are in no "
        "checkpoint.",
        fingerprint=Fingerprint(
            f"{loop}.on_run_start",
            f"{loop}.reset",
            digests=[
                "001561755af4",
                "08a52f74807a",
                "4a1b2c7dcd73",
                "e2f6b543dd24",
                "f5f935543362",
            ],
        ),
    )
    footing.keep(patch, package)
    openings = Openings(patch, package)
    # For a checkpoint from after `fit`, or from a pass that began in the middle of its epoch.
    known: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
    uncounted: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()

    @patch.wrap(f"{footing.connector_of(package)}.dump_checkpoint")
    def save_the_opening(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
        checkpoint, trainer = original(self, *args, **kwargs), self.trainer
        footing.add(checkpoint, {ENTRY: known.get(trainer) or openings.of(trainer.fit_loop)})
        return checkpoint

    @patch.wrap(f"{fit_loop}.teardown")
    def remember_the_opening(original: Original, self: Any) -> None:
        known[self.trainer] = known.get(self.trainer) or openings.of(self)
        original(self)

    @patch.wrap(f"{fit_loop}.reset")
    def find_the_epoch(original: Original, self: Any) -> None:
        """For a checkpoint from an epoch's end, which only `max_steps` makes a restart."""
        epochs, batches = self.epoch_progress.total, self.epoch_loop
        if epochs.ready == epochs.processed > 0 and _may_start_over(batches):
            # Before 2.5, Lightning winds back an epoch that is not completed, and ends it again.
            is_over = epochs.completed == epochs.ready or hasattr(self, "restarted_on_epoch_end")
            if not batches._num_ready_batches_reached():  # the old limit cut it short
                patch.trigger()
                for count in (epochs, self.epoch_progress.current):
                    count.processed = count.completed = count.ready - 1
            elif is_over:
                patch.trigger()
                self._restarting = batches.restarting = False
        original(self)

    @patch.wrap(f"{loop}.reset")
    def see_the_saved_batch(original: Original, self: Any) -> None:
        counts = self.batch_progress.current
        counts_it_itself = hasattr(self, "restarted_on_train_batch_end")
        uncounted[self] = not counts_it_itself and counts.processed == counts.completed + 1
        original(self)

    # That patch may make the iterator again.
    @patch.wrap(f"{loop}.on_run_start", outside=[sampler_epoch])
    def skip_trained_batches(original: Original, self: Any, data_fetcher: Any) -> None:
        original(self, data_fetcher)
        trainer, counted = self.trainer, self.batch_progress.current.ready
        trained = counted + uncounted.pop(self, False)
        known.pop(trainer, None)
        if not trained or not _may_start_over(self):
            return
        known[trainer] = footing.saved(trainer, ENTRY)
        is_read = openings.of(trainer.fit_loop) is not None  # by the script, to skip for itself
        if self._num_ready_batches_reached():
            if trained != counted:
                patch.trigger()
            _count(self.batch_progress, trained)
            data_fetcher.done, data_fetcher.batches = True, []
        elif not is_read and has_started_over(trainer, data_fetcher, trained):
            left = trainer.num_training_batches - trained
            share = min(trained, left) / (trained + left) or None  # a stream has no length
            patch.trigger(by=share, of="that epoch's rows")
            _count(self.batch_progress, trained)
            data_fetcher.fetched, data_fetcher.done = 1 + len(data_fetcher.batches), False
            for _ in range(trained - 1):
                next(data_fetcher, None)

    def has_started_over(trainer: Any, fetcher: Any, trained: int) -> bool:
        """If so, the first batch has been read. The first rank decides for all."""
        then, first = footing.saved(trainer, ENTRY), next(fetcher, _NOTHING)
        now, decide = openings.of(trainer.fit_loop), trainer.strategy.broadcast
        if decide(bool(then and now == then and any(then.values()))):
            return True
        is_unknown = not then
        # The same indices gave another batch: its rows are augmented, or the dataset has moved.
        if decide(bool(then and now and now["order"] and now["order"] == then["order"])):
            fetched = fetcher.fetched
            first, fetcher.fetched = next(iter(fetcher), _NOTHING), fetched
            is_unknown = openings.of(trainer.fit_loop) != now
        is_named = patch.choice.is_named and not then
        skips = decide(is_named or (is_unknown and _plain_order.starts_over(trainer, trained)))
        if not skips and first is not _NOTHING:
            openings.give_back(fetcher, first)
        if trainer.is_global_zero and not is_named:
            warn(f"{patch.id} {_UNSURE if skips else _UNKNOWN if is_unknown else _ELSEWHERE}")
        return bool(skips)

    return patch


def _may_start_over(epoch_loop: Any) -> bool:
    fit_loop = epoch_loop.trainer.fit_loop
    return bool(
        epoch_loop.restarting
        and footing.resumes(epoch_loop.trainer)
        and hasattr(fit_loop._data_fetcher, "prefetch_batches")  # else a step takes any number
        and not _loaders.any_keeps_its_place(fit_loop._combined_loader.flattened)
    )


def _count(batches: Any, trained: int) -> None:
    batches.total.completed += trained - batches.current.completed
    batches.current.completed = trained
    batches.current.reset_on_restart()
