from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch
from trainfix.patches._lightning import Package


def declare(package: Package) -> Patch:
    start = f"{package.trainer}.callbacks.lr_finder:LearningRateFinder.on_fit_start"
    patch = Patch(
        package.patch_id("lr-finder-rate"),
        summary="The `LearningRateFinder` callback finds a rate, and training keeps the old one",
        symptoms=[SILENT],
        cause="It sets the model's attribute after the optimizers were built from it.",
        fix="Builds the optimizers and schedulers again, so that each group gets the rate that "
        "`configure_optimizers` derives from the attribute.",
        affects=package.releases(fixed="2.5.4"),
        unpatched="training ignored the rate that `LearningRateFinder` had found.",
        limits="Only for the search at the start of a run, not for a `lr_find` that a subclass "
        "calls later, and not under DeepSpeed.",
        fingerprint=Fingerprint(
            f"{package.trainer}.tuner.lr_finder:_lr_find",
            digests=["238b6488a4f6", "54efc1d73690", "61cafa44c1cf", "b2e091a2ee60"],
        ),
    )

    @patch.wrap(start)
    def use_the_rate(original: Original, self: Any, trainer: Any, pl_module: Any) -> None:
        is_fresh = trainer.global_step == 0 and trainer.ckpt_path is None  # the search sets one
        original(self, trainer, pl_module)
        has_engine = hasattr(trainer.strategy, "deepspeed_engine")
        if not self._update_attr or self.optimal_lr is None or not is_fresh or has_engine:
            return
        if self.optimal_lr.suggestion() is not None:
            rates = _rates(trainer)
            trainer.strategy.setup_optimizers(trainer)
            if _rates(trainer) != rates:
                patch.trigger()

    return patch


def _rates(trainer: Any) -> list[float]:
    return [float(group["lr"]) for one in trainer.optimizers for group in one.param_groups]
