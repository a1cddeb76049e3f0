from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers import _weighing

patch = Patch(
    "transformers-accumulation-divided-twice",
    summary="Trainer and accelerate both divide the loss by the accumulation steps",
    symptoms=[SILENT],
    cause="Trainer tells accelerate of the steps, so `backward` divides a loss that is already "
    "its share of the whole step.",
    fix="Undoes accelerate's division where Trainer's, or that by `num_items_in_batch`, is seen, "
    "and where TRL declares one.",
    affects=releases("transformers", since="5.2", fixed="5.5.4"),
    unpatched="gradients were too small by a factor of the accumulation steps. That scales SGD's "
    "learning rate, and with Adam it moves the point where clipping starts.",
    needs=["transformers-mean-of-means"],
    limits="A loss that uses the count out of sight, in a fused kernel or under `torch.compile`, "
    "is still divided twice: set `trainer.accelerator.gradient_accumulation_steps = 1` there.",
    fingerprint=Fingerprint(
        "transformers.trainer:Trainer.create_accelerator_and_postprocess", digests=["b302452ff247"]
    ),
)


@_weighing.rule(patch, _weighing.AMONG_STEPS)
def divide_once(micro: Any) -> None:
    trainer = micro.trainer
    steps = trainer.accelerator.gradient_accumulation_steps
    if steps == 1 or trainer.is_deepspeed_enabled or micro.is_only_a_part:
        return
    counted = [one for one in micro.summands if one.is_over(micro.count)]
    # The user has seen to it. A router's loss alone may have that factor, as its number of experts.
    if all(one.has_factor(steps) for one in counted or micro.summands):
        return
    if micro.was_divided_by_trainer:
        if not micro.is_reweighed and micro.average():
            patch.trigger()
    elif counted or micro.is_declared_a_share:
        micro.undo_accelerates_division()
        patch.trigger()
