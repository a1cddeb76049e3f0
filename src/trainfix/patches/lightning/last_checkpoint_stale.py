from __future__ import annotations

from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.lightning._library import NEWEST
from trainfix.patches.lightning._package import Package, for_each_package


@for_each_package
def declare(package: Package) -> Patch:
    saver = f"{package.trainer}.callbacks.model_checkpoint:ModelCheckpoint"
    patch = Patch(
        package.patch_id("last-checkpoint-stale"),
        summary="With a `monitor`, `last.ckpt` holds the best epoch and not the last",
        symptoms=[SILENT],
        cause="`save_last=True` writes it only beside a checkpoint that is among the best.",
        fix="Writes it whenever a checkpoint is due, as releases before 2.6 do.",
        affects=releases(package.library, since="2.6", open_through=NEWEST),
        meets=occasional("save_last with a monitor"),
        default_since="0.6.0",
        unpatched="`last.ckpt` was not written after an epoch that was not among the best, so a "
        "resume from it went back.",
        limits='`save_last="link"` still points to the latest of the best.',
        fingerprint=Fingerprint(
            f"{saver}.on_train_epoch_end", f"{saver}.on_validation_end", digests=["70afe7baef9d"]
        ),
    )

    @patch.wrap(f"{saver}.on_train_epoch_end")
    def after_an_epoch(original: Original, self: Any, trainer: Any, pl_module: Any) -> None:
        original(self, trainer, pl_module)
        if _is_stale(self, trainer) and self._should_save_on_train_epoch_end(trainer):
            save_the_last(self, trainer)

    @patch.wrap(f"{saver}.on_validation_end")
    def after_a_validation(original: Original, self: Any, trainer: Any, pl_module: Any) -> None:
        original(self, trainer, pl_module)
        if _is_stale(self, trainer) and not self._should_save_on_train_epoch_end(trainer):
            save_the_last(self, trainer)

    def save_the_last(callback: Any, trainer: Any) -> None:
        patch.trigger()
        callback._save_last_checkpoint(trainer, callback._monitor_candidates(trainer))

    return patch


def _is_stale(callback: Any, trainer: Any) -> bool:
    """Lightning skips a save if the callback has made one at this step."""
    every = callback._every_n_epochs
    return bool(
        callback.save_last is True
        and every >= 1
        and (trainer.current_epoch + 1) % every == 0
        and not callback._should_skip_saving_checkpoint(trainer)
    )
