from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch
from trainfix.patches._lightning import Package, loaders


def declare(package: Package, newest: str) -> Patch:
    loop = f"{package.trainer}.loops.training_epoch_loop:_TrainingEpochLoop"
    sampler_epoch = package.patch_id("resume-sampler-epoch")
    patch = Patch(
        package.patch_id("resume-mid-epoch"),
        summary="A resume in mid-epoch trains on the epoch's first batches again, not on its last",
        symptoms=[SILENT],
        cause="The count of batches is restored, and the loader starts over. Before 2.5 a "
        "checkpoint from `on_train_batch_end` also counts one batch too few. With `max_steps`, "
        "one from an epoch's end is taken for one from inside it, which costs the next epoch.",
        fix="Reads past the batches that were trained on. Opt-in, because that takes time, and "
        "because a script may skip them itself.",
        affects=package.releases(open_through=newest),
        needs=[sampler_epoch],
        default=False,
        unpatched="a resume in mid-epoch repeated the first batches of that epoch, and left out "
        "its last.",
        limits="Exact only if the epoch decides the order, as with `DistributedSampler` or no "
        "shuffling. Does nothing if a loader, its sampler or its dataset has `load_state_dict`, or "
        "`training_step` takes `dataloader_iter`. Leave it off if your script restores its place "
        "in another way. Gradients that were being accumulated are not in a checkpoint.",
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

    @patch.wrap(f"{package.trainer}.loops.fit_loop:_FitLoop.reset")
    def find_the_epoch(original: Original, self: Any) -> None:
        """For a checkpoint from an epoch's end, which only `max_steps` makes a restart."""
        epochs, batches = self.epoch_progress.total, self.epoch_loop
        if epochs.ready == epochs.processed > 0 and _starts_over(batches):
            if not batches._num_ready_batches_reached():  # the old limit cut it short
                patch.trigger()
                for count in (epochs, self.epoch_progress.current):
                    count.processed = count.completed = count.ready - 1
            # Before 2.5, Lightning winds back an epoch that is not completed, and ends it again.
            elif epochs.completed == epochs.ready or hasattr(self, "restarted_on_epoch_end"):
                patch.trigger()
                self._restarting = batches.restarting = False
        original(self)

    @patch.wrap(f"{loop}.reset")
    def count_the_saved_batch(original: Original, self: Any) -> None:
        counts = self.batch_progress.current
        counts_it_itself = hasattr(self, "restarted_on_train_batch_end")
        if _starts_over(self) and not counts_it_itself and counts.processed == counts.completed + 1:
            patch.trigger()
            self.batch_progress.increment_completed()
        original(self)

    # That patch may make the iterator again.
    @patch.wrap(f"{loop}.on_run_start", outside=[sampler_epoch])
    def skip_trained_batches(original: Original, self: Any, data_fetcher: Any) -> None:
        original(self, data_fetcher)
        trained = self.batch_progress.current.ready
        if not trained or not _starts_over(self):
            return
        if self._num_ready_batches_reached():
            data_fetcher.done, data_fetcher.batches = True, []
            return
        patch.trigger()
        data_fetcher.fetched -= trained  # Lightning has added them, and reading does so again
        for _ in range(trained):
            next(data_fetcher, None)

    return patch


def _starts_over(epoch_loop: Any) -> bool:
    fit_loop = epoch_loop.trainer.fit_loop
    return bool(
        epoch_loop.restarting
        and hasattr(fit_loop._data_fetcher, "prefetch_batches")  # else a step takes any number
        and not loaders.any_keeps_its_place(fit_loop._combined_loader.flattened)
    )
