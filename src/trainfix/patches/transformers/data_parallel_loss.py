from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers._library import NEWEST
from trainfix.patches.transformers._step import owner
from trainfix.patches.transformers._step.plan import Correction
from trainfix.patches.transformers._step.run import COUNT, current_run

_OF_A_LOSS = ("labels", COUNT)  # what a replica needs to compute one

patch = Patch(
    "transformers-data-parallel-loss",
    summary="On several GPUs with no launcher, the gradient is off by the number of GPUs",
    symptoms=[SILENT],
    cause="Under DataParallel, Trainer averages the replicas' losses. Those that are divided by "
    "`num_items_in_batch` should add up. From 4.57 it makes up for that, but also where the loss "
    "is computed on the gathered batch, as a `compute_loss_func` and label smoothing are, and "
    "where a short batch leaves some GPUs idle.",
    fix="Gives a loss that is seen to use the count the weight that it has on one GPU.",
    affects=releases("transformers", since="4.46", open_through=NEWEST),
    meets=occasional("several GPUs with no launcher", Trait.TRANSFORMERS),
    default_since="0.7.0",
    unpatched="gradients were too small or too large by a factor of the GPUs. That scales SGD's "
    "learning rate, and with Adam it moves the point where clipping starts.",
    limits="It leaves alone a compiled loss. It also leaves, with a warning, a loss that your code "
    "scales by the number of GPUs, or that the replicas compute only a part of. With "
    "`average_tokens_across_devices=False`, Trainer still rounds the count down to a multiple of "
    "the GPUs.",
    fingerprint=Fingerprint(
        owner.STEP, digests=["21d025afe7c0", "21e0cad93f71", "a3c473ec8a14", "d19227e9b139"]
    ),
)

owner.join(patch, Correction.REPLICAS)


@patch.wrap(owner.SCATTER)
def make_up_for_idle_gpus(
    original: Original, self: Any, inputs: Any, kwargs: Any, device_ids: Any
) -> Any:
    """The step has one factor, which is for all GPUs. So fewer replicas get a larger count."""
    inputs, parts = original(self, inputs, kwargs, device_ids)
    run, idle = current_run(), len(device_ids) - len(parts)
    if not idle or run is None or run.decision is None or not run.decision.uses_the_count:
        return inputs, parts
    if not self.training or any(part.get(name) is None for part in parts for name in _OF_A_LOSS):
        return inputs, parts
    import torch

    patch.trigger(by=idle / len(parts), of="a short batch's weight")
    larger = (torch.as_tensor(part[COUNT]) * len(device_ids) / len(parts) for part in parts)
    return inputs, tuple({**part, COUNT: count} for part, count in zip(parts, larger))
