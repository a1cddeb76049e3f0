from __future__ import annotations

import functools
from typing import Any

from trainfix.core.bug import RaisedElsewhere, Trait, occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name

ORPO = "trl.trainer.orpo_trainer:ORPOTrainer.get_batch_loss_metrics"
CPO = "trl.trainer.cpo_trainer:CPOTrainer.get_batch_loss_metrics"

patch = Patch(
    "trl-orpo-gathers-logits",
    summary="On several ranks, ORPO and CPO fail on rows of unequal length",
    symptoms=[CRASH],
    cause="To log their mean, they gather the logits, whose length differs from rank to rank. "
    "Gloo then aborts, and NCCL is reported to hang.",
    fix="Gathers each row's mean and length in their place.",
    affects=releases("trl", since="0.14", fixed="0.17"),
    meets=occasional("ORPO or CPO on several ranks", Trait.RANKS),
    default_since="0.6.0",
    errors=[RaisedElsewhere("op.preamble.length <= op.nbytes")],  # from gloo; NCCL hangs
    links=["https://github.com/huggingface/trl/pull/3069"],
    limits="The logged `logits/chosen` and `logits/rejected` may differ in their last digits.",
    fingerprint=Fingerprint(ORPO, digests=["d351a1cd6fd3"]),
)


@patch.wrap(ORPO, optional=True)
@patch.wrap(CPO, optional=True)
def gather_means(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    accelerator = self.accelerator
    if accelerator.num_processes == 1:
        return original(self, *args, **kwargs)
    gather = functools.partial(_gather, accelerator.gather_for_metrics)
    with override_name(vars(accelerator), "gather_for_metrics", gather):
        return original(self, *args, **kwargs)


def _gather(gather: Original, value: Any, *args: Any, **kwargs: Any) -> Any:
    import torch

    if getattr(value, "ndim", 0) != 3:
        return gather(value, *args, **kwargs)
    means = value.detach().mean((1, 2), dtype=torch.float32)
    rows = torch.stack([means, torch.full_like(means, value.shape[1])], 1)
    means, lengths = gather(rows, *args, **kwargs).unbind(1)
    if not patch.triggered and (lengths != value.shape[1]).any():
        patch.trigger()
    return means * lengths / lengths.mean()
