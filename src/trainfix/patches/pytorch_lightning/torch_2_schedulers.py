from __future__ import annotations

import sys
from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._overrides import override_attributes

OPTIMIZERS = "pytorch_lightning.core.optimizer"
HAS_THE_HOOK = Edge("1.6", f"{OPTIMIZERS}:_validate_scheduler_api")

patch = Patch(
    "pytorch-lightning-torch-2-schedulers",
    summary="Lightning 1 refuses torch 2's own learning-rate schedulers",
    symptoms=[CRASH],
    cause="It tests for `_LRScheduler`, from which those no longer derive.",
    fix="Tests for `LRScheduler`, their base in torch 2.",
    affects=releases("pytorch_lightning", since="1.5", fixed="1.8.4", untested_since="0")
    & releases("torch", since="2.0"),
    meets=common("a scheduler of torch's"),
    errors=["doesn't follow PyTorch's LRScheduler API", 'The provided lr scheduler "<torch.optim.'],
    links=["https://github.com/Lightning-AI/pytorch-lightning/issues/17476"],
    default_since="0.7.0",
    fingerprint=Fingerprint(
        f"{OPTIMIZERS}:_validate_scheduler_api",
        "pytorch_lightning.trainer.optimizers:TrainerOptimizersMixin._configure_schedulers",
        digests=["3899782cca53", "db7011a0b41b"],
    ),
)


@patch.wrap(
    f"{OPTIMIZERS}:_validate_scheduler_api", when=releases("pytorch_lightning", since=HAS_THE_HOOK)
)
def validate(original: Original, *args: Any, **kwargs: Any) -> None:
    module: Any = sys.modules[OPTIMIZERS]
    try:
        original(*args, **kwargs)
    except module.MisconfigurationException:
        kinds = (*module.LRSchedulerTypeTuple, sys.modules["torch.optim.lr_scheduler"].LRScheduler)
        with override_attributes(module, LRSchedulerTypeTuple=kinds):
            original(*args, **kwargs)
        patch.trigger()


@patch.wrap(
    "pytorch_lightning.trainer.optimizers:TrainerOptimizersMixin._configure_schedulers",
    when=releases("pytorch_lightning", fixed=HAS_THE_HOOK),
)
def configure(original: Original, *args: Any, **kwargs: Any) -> Any:
    schedulers = sys.modules["torch.optim.lr_scheduler"]
    try:
        return original(*args, **kwargs)
    except ValueError:
        with override_attributes(schedulers, _LRScheduler=schedulers.LRScheduler):
            configured = original(*args, **kwargs)
        patch.trigger()
        return configured
