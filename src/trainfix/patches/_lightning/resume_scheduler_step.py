from __future__ import annotations

import contextlib
import weakref
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch
from trainfix.patches._lending import lent
from trainfix.patches._lightning import Package


def declare(package: Package, newest: str) -> Patch:
    loop = f"{package.trainer}.loops.fit_loop:_FitLoop"
    patch = Patch(
        package.patch_id("resume-scheduler-step"),
        summary="The first epoch after a resume ends with a scheduler's step too many or too few",
        symptoms=[SILENT],
        cause="After a resume from inside an epoch, or with `max_steps`, the end of the epoch "
        "skips `ReduceLROnPlateau`. Before 2.5 it steps the other schedulers a second time.",
        fix="Ends that epoch like any other, if it trained on a batch. Otherwise steps nothing.",
        affects=package.releases(open_through=newest),
        unpatched="schedulers that step once an epoch took a step too many, or missed one, after "
        "a resume.",
        limits="`ReduceLROnPlateau` still misses an epoch whose last batch came before the "
        "checkpoint, as its metric is not saved.",
        fingerprint=Fingerprint(f"{loop}.on_advance_end", digests=["0c8b2978ddfe", "a59b842c04f8"]),
    )
    batches_before: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    @patch.wrap(f"{loop}.advance")
    def count_batches(original: Original, self: Any) -> None:
        if self.restarting:
            batches_before[self] = self.epoch_loop.batch_progress.total.ready
        original(self)

    @patch.wrap(f"{loop}.on_advance_end")
    def step_once(original: Original, self: Any) -> None:
        epoch_loop, before = self.epoch_loop, batches_before.pop(self, None)
        if before is None or not self.restarting or not _steps_each_epoch(self):
            original(self)
            return
        configs = [one for one in self.trainer.lr_scheduler_configs if one.interval == "epoch"]
        plateaus = [one for one in configs if one.reduce_on_plateau]
        steps_twice = not hasattr(self, "restarted_mid_epoch") and len(plateaus) < len(configs)
        has_trained = epoch_loop.batch_progress.total.ready != before
        steps = epoch_loop.scheduler_progress.total.completed
        with contextlib.ExitStack() as stack:
            if has_trained:
                self._restarting = False  # as Lightning does right after this
                for config in plateaus:  # its metric may date from before the checkpoint
                    stack.enter_context(lent(vars(config), "strict", False))
            else:
                stack.enter_context(lent(vars(epoch_loop), "update_lr_schedulers", _nothing))
            original(self)
        if steps_twice or epoch_loop.scheduler_progress.total.completed != steps:
            patch.trigger()

    return patch


def _steps_each_epoch(fit_loop: Any) -> bool:
    is_automatic = fit_loop.trainer.lightning_module.automatic_optimization
    return bool(is_automatic and fit_loop.epoch_loop._num_ready_batches_reached())


def _nothing(*args: object, **kwargs: object) -> None:
    pass
