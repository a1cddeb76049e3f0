from __future__ import annotations

import inspect
import re
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers import _weighing

# Each one's loss is the mean over a micro-batch.
TRAINERS = re.compile(r"trl\..*\.(bco|cpo|dpo|gkd|kto|orpo|reward)_trainer")

patch = Patch(
    "trl-loss-not-divided",
    summary="With accumulation, DPO, KTO, ORPO, GKD and their kin get too large a gradient",
    symptoms=[SILENT],
    cause="Their `compute_loss` takes `num_items_in_batch` and returns a mean, which Trainer then "
    "does not divide by the accumulation steps. TRL mended them one at a time, GKD last.",
    fix="Gives each micro-batch an even share of the step.",
    affects=releases("trl", since="0.12", fixed="1.7"),
    links=["https://github.com/huggingface/trl/pull/2615"],
    unpatched="gradients were too large by a factor of the accumulation steps.",
    needs=["transformers-mean-of-means", *_weighing.NEEDS],
    limits="For a subclass with its own `compute_loss`, turn on "
    "`transformers-custom-loss-not-divided`. A mean over tokens, such as GKD's, is not weighed by "
    "the micro-batch's share of them.",
    fingerprint=Fingerprint(
        "trl.trainer.gkd_trainer:GKDTrainer.compute_loss",
        "trl.experimental.gkd.gkd_trainer:GKDTrainer.compute_loss",
        digests=["2578331e5b73", "382f30709dcb", "b44e29e3475a"],
    ),
)


@_weighing.rule(patch, _weighing.AMONG_STEPS)
def divide_the_mean(micro: Any) -> None:
    is_trls = micro.run.once(_is_trls_mean, micro.run.compute_loss)
    if is_trls and micro.average():
        patch.trigger()


def _is_trls_mean(method: Any) -> bool:
    return bool(TRAINERS.fullmatch(getattr(inspect.unwrap(method), "__module__", "")))
