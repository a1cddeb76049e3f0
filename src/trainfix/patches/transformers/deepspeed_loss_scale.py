from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._lending import lent

STEP = "transformers.trainer:Trainer.training_step"

patch = Patch(
    "transformers-deepspeed-loss-scale",
    summary="Trainer under DeepSpeed divides the loss by the accumulation steps twice",
    symptoms=[SILENT],
    cause="Most language models divide their loss by the tokens of all micro-batches, and from "
    "4.48 Trainer divides any other loss itself. DeepSpeed then divides again.",
    fix="Tells DeepSpeed not to divide a loss that was seen to be divided already.",
    affects=releases("transformers", since="4.46.2", fixed="4.49") & releases("deepspeed"),
    unpatched="gradients were too small by a factor of the accumulation steps. That scales SGD's "
    "learning rate, and with Adam it moves the point where clipping starts.",
    needs=["deepspeed-scale-wrt-gas"],
    limits="A model that uses `num_items_in_batch` in a loss function of its own, as Liger's "
    "fused one does, is still divided twice.",
    fingerprint=Fingerprint(
        STEP, digests=["d19227e9b139", "500f81cc26d7", "0156c426b2f2", "efa87f07e885"]
    ),
)

# Not every model that accepts the count of tokens uses it, so the loss function has to tell.
_seen = {"count": False}


@patch.wrap("transformers.loss.loss_utils:fixed_cross_entropy", optional=True)
def note_the_count(
    original: Original,
    source: Any,
    target: Any,
    num_items_in_batch: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if num_items_in_batch is not None:
        _seen["count"] = True
    return original(source, target, num_items_in_batch, *args, **kwargs)


@patch.wrap(STEP)
def divide_once(
    original: Original, self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None
) -> Any:
    if not self.is_deepspeed_enabled or self.args.gradient_accumulation_steps == 1:
        return original(self, model, inputs, num_items_in_batch)
    compute_loss, backward = self.compute_loss, self.accelerator.backward
    computed = []
    # Dividing by the count is what a compute_loss_func is for.
    _seen["count"] = self.compute_loss_func is not None and num_items_in_batch is not None

    def remember_loss(*args: Any, **kwargs: Any) -> Any:
        computed.append(compute_loss(*args, **kwargs))
        return computed[-1]

    def backward_undivided(loss: Any, **options: Any) -> Any:
        divided_by_trainer = loss is not computed[-1]
        if _seen["count"] or divided_by_trainer:
            patch.trigger()
            options["scale_wrt_gas"] = False
        return backward(loss, **options)

    watching = lent(vars(self), "compute_loss", remember_loss)
    with watching, lent(vars(self.accelerator), "backward", backward_undivided):
        return original(self, model, inputs, num_items_in_batch)
