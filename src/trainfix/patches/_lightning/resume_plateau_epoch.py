from __future__ import annotations

import sys
import weakref
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import lightning as footing
from trainfix.patches._lightning import Package

ENTRY = "plateaus"


def declare(package: Package, newest: str) -> Patch:
    loop = f"{package.trainer}.loops.fit_loop:_FitLoop"
    patch = Patch(
        package.patch_id("resume-plateau-epoch"),
        summary="After a resume, `ReduceLROnPlateau` has missed the checkpoint's epoch",
        symptoms=[SILENT],
        cause="A checkpoint from an epoch's end is written before that scheduler's step.",
        fix="Saves the metric, and takes the step after `on_train_start`, unless the script has.",
        affects=package.releases(open_through=newest),
        footing=UPDATES,
        unpatched="`ReduceLROnPlateau` never saw the metric of the checkpoint's epoch, and missed "
        "any cut of the rate in it.",
        limits="The step is still missed by a checkpoint from before the metric is known, such as "
        "one from `on_train_batch_end` of the epoch's last batch.",
        fingerprint=Fingerprint(f"{loop}.on_advance_end", digests=["0c8b2978ddfe", "a59b842c04f8"]),
    )
    footing.keep(patch, package)
    # The count of batches when an epoch last ended: the same count shows an epoch that ends again.
    ended_at: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
    ending: weakref.WeakSet[Any] = weakref.WeakSet()

    @patch.wrap(f"{loop}.on_advance_end")
    def end_an_epoch(original: Original, self: Any) -> None:
        ending.add(self)
        try:
            original(self)
        finally:
            ending.discard(self)
        ended_at[self] = self.total_batch_idx

    @patch.wrap(f"{footing.connector_of(package)}.dump_checkpoint")
    def save_the_metrics(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
        checkpoint, trainer = original(self, *args, **kwargs), self.trainer
        fit_loop = trainer.fit_loop
        is_open = ended_at.get(fit_loop, fit_loop.total_batch_idx) != fit_loop.total_batch_idx
        due = _due(trainer) if is_open and trainer.state.fn == "fit" else {}
        if due and patch.is_on(trainer) and (fit_loop in ending or trainer.validating):
            metrics = (
                trainer.callback_metrics if fit_loop in ending else _known_by_now(trainer, due)
            )
            owed = [
                [at, config.scheduler.last_epoch, float(metrics[config.monitor])]
                for at, config in due.items()
                if config.monitor in metrics
            ]
            footing.add(checkpoint, {ENTRY: owed})
        return checkpoint

    @patch.wrap(f"{loop}.on_run_start")
    def take_the_step(original: Original, self: Any) -> None:
        original(self)
        trainer, progress = self.trainer, self.epoch_loop.scheduler_progress
        ended_at[self] = self.total_batch_idx
        configs, owed = _plateaus(trainer), footing.saved(trainer, ENTRY) or []
        for at, steps, metric in owed if patch.is_on(trainer) else []:
            if at in configs and configs[at].scheduler.last_epoch == steps:
                patch.corrects(trainer)
                value = sys.modules["torch"].tensor(metric, dtype=sys.modules["torch"].float64)
                progress.increment_ready()
                trainer.lightning_module.lr_scheduler_step(configs[at].scheduler, value)
                progress.increment_completed()
        has_met_it = configs and self.epoch_loop._num_ready_batches_reached()
        if has_met_it and footing.resumes(trainer) and not patch.is_on(trainer):
            patch.corrects(trainer)

    return patch


def _plateaus(trainer: Any) -> dict[int, Any]:
    """Those that Lightning steps at an epoch's end, by their place among the schedulers."""
    configs = trainer.lr_scheduler_configs
    return {
        at: one
        for at, one in enumerate(configs if trainer.lightning_module.automatic_optimization else [])
        if one.reduce_on_plateau and one.interval == "epoch"
        if hasattr(one.scheduler, "last_epoch")
    }


def _due(trainer: Any) -> dict[int, Any]:
    if not trainer.fit_loop.epoch_loop._num_ready_batches_reached():
        return {}
    epochs = trainer.current_epoch + 1
    return {at: one for at, one in _plateaus(trainer).items() if epochs % one.frequency == 0}


def _known_by_now(trainer: Any, due: dict[int, Any]) -> dict[str, Any]:
    """In the last validation. `callback_metrics` still holds the means of the epoch before."""
    training, monitors = trainer.fit_loop.epoch_loop._results, {one.monitor for one in due.values()}
    known = {}
    for meta in (one.meta for one in training.values()):
        names = monitors & {meta.name, meta.forked_name(False)}
        if names:
            found = (
                training.metrics(False)["callback"] if meta.on_epoch else trainer.callback_metrics
            )
            known.update({name: found[name] for name in names if name in found})
    return {**known, **trainer._logger_connector.metrics["callback"]}
