from __future__ import annotations

import contextlib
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
    limits="A model that uses `num_items_in_batch` inside a fused loss of its own, as Liger's "
    "does, is still divided twice. A `compute_loss_func` that ends by dividing a mean by a number "
    "equal to the accumulation steps is taken to be dividing by them.",
    fingerprint=Fingerprint(
        STEP, digests=["d19227e9b139", "500f81cc26d7", "0156c426b2f2", "efa87f07e885"]
    ),
)

# Not every model that accepts the count of tokens uses it, so the loss function has to tell.
_counted_losses: list[Any] = []
_watch = {"on": False}


@patch.wrap("transformers.loss.loss_utils:fixed_cross_entropy", optional=True)
def note_the_count(
    original: Original,
    source: Any,
    target: Any,
    num_items_in_batch: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    loss = original(source, target, num_items_in_batch, *args, **kwargs)
    if num_items_in_batch is not None and _watch["on"]:
        _counted_losses.append(loss)
    return loss


@patch.wrap(STEP)
def divide_once(
    original: Original, self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None
) -> Any:
    if not self.is_deepspeed_enabled or self.args.gradient_accumulation_steps == 1:
        return original(self, model, inputs, num_items_in_batch)
    from trainfix.patches.transformers._divided_loss import Evidence

    engine = self.accelerator.deepspeed_engine_wrapped.engine
    evidence, backward = Evidence(self, num_items_in_batch, _counted_losses), engine.backward

    def backward_undivided(loss: Any, **options: Any) -> Any:
        decided = "scale_wrt_gas" in options or getattr(engine, "scale_wrt_gas", None) is not None
        if not decided and evidence.shows_divided(loss):
            patch.trigger()
            options["scale_wrt_gas"] = False
        return backward(loss, **options)

    with contextlib.ExitStack() as loans:
        loans.callback(_counted_losses.clear)
        loans.enter_context(lent(_watch, "on", True))
        loans.enter_context(lent(vars(engine), "backward", backward_undivided))
        for name, watcher in evidence.watchers().items():
            loans.enter_context(lent(vars(self), name, watcher))
        return original(self, model, inputs, num_items_in_batch)
