from __future__ import annotations

import importlib
import weakref
from typing import Any, List, Tuple

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch
from trainfix.patches.lightning._package import Package, for_each_package

_Groups = List[Tuple[str, int]]  # the rate of each, which may be None, and its number of weights


@for_each_package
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
        meets=rare("the LearningRateFinder callback"),
        default_since="0.4.0",
        unpatched="training ignored the rate that `LearningRateFinder` had found.",
        limits="Only for the search at the start of a run, not for a `lr_find` that a subclass "
        "calls later, and not under DeepSpeed. Optimizers whose rates or groups the script has "
        "changed by then are left alone.",
        fingerprint=Fingerprint(
            f"{package.trainer}.tuner.lr_finder:_lr_find",
            digests=["238b6488a4f6", "54efc1d73690", "61cafa44c1cf", "b2e091a2ee60"],
        ),
    )

    as_built: weakref.WeakKeyDictionary[Any, _Groups] = weakref.WeakKeyDictionary()

    @patch.wrap(f"{package.trainer}.strategies.strategy:Strategy.setup_optimizers")
    def note_the_groups(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        callbacks = importlib.import_module(f"{package.trainer}.callbacks")
        finder = callbacks.LearningRateFinder
        if any(
            isinstance(callback, finder) for callback in self.lightning_module.trainer.callbacks
        ):
            as_built[self] = _groups(self)

    @patch.wrap(start)
    def use_the_rate(original: Original, self: Any, trainer: Any, pl_module: Any) -> None:
        is_fresh = trainer.global_step == 0 and trainer.ckpt_path is None  # the search sets one
        original(self, trainer, pl_module)
        strategy = trainer.strategy
        has_engine = hasattr(strategy, "deepspeed_engine")
        if not self._update_attr or self.optimal_lr is None or not is_fresh or has_engine:
            return
        groups = _groups(strategy)
        if self.optimal_lr.suggestion() is None or groups != as_built.get(strategy):
            return
        # `configure_optimizers` may hand out the same optimizer, which a warm-up has scaled.
        for optimizer in strategy.optimizers:
            for group in optimizer.param_groups:
                if "initial_lr" in group:
                    group["lr"] = group["initial_lr"]
        with importlib.import_module(f"{package.trainer}.utilities.seed").isolate_rng():
            strategy.setup_optimizers(trainer)
        if _groups(strategy) != groups:
            patch.trigger()

    return patch


def _groups(strategy: Any) -> _Groups:
    groups = [group for optimizer in strategy.optimizers for group in optimizer.param_groups]
    return [(repr(group.get("lr")), len(group["params"])) for group in groups]
