from __future__ import annotations

from trainfix.core.bug import FindingKind, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers._step import owner
from trainfix.patches.transformers._step.plan import Correction

patch = Patch(
    "trl-loss-not-divided",
    summary="With accumulation, GKD gets too large a gradient, as do other trainers on early "
    "releases",
    symptoms=[SILENT],
    cause="Their `compute_loss` takes `num_items_in_batch` and returns a mean, which Trainer then "
    "does not divide by the accumulation steps. TRL 0.14 mended DPO, KTO, CPO and BCO. "
    "ORPO can have it before 0.20, and GKD has it throughout.",
    fix="Gives each micro-batch an even share of the step.",
    affects=releases("trl", since="0.12", fixed="1.7"),
    meets=common("DPO and its kin with accumulation", Trait.ACCUMULATION, Trait.TRANSFORMERS)
    .since("0.14", "GKD or ORPO with accumulation")
    .since("0.20", "GKD with accumulation"),
    shows_as=[FindingKind.UNDIVIDED],
    default_since="0.4.0",
    links=["https://github.com/huggingface/trl/pull/2615"],
    unpatched="gradients were too large by a factor of the accumulation steps.",
    needs=owner.NEEDS,
    limits="A subclass with its own `compute_loss` is left to "
    "`transformers-custom-loss-not-divided`. GKD's mean is weighed by its share of the step's "
    "tokens only until the student generates some.",
    fingerprint=Fingerprint(
        "trl.trainer.gkd_trainer:GKDTrainer.compute_loss",
        "trl.experimental.gkd.gkd_trainer:GKDTrainer.compute_loss",
        digests=["2578331e5b73", "382f30709dcb", "b44e29e3475a"],
    ),
)

owner.join(patch, Correction.TRL_LOSS)
