from __future__ import annotations

import contextlib
import weakref
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.errors import warn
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
    "does, is still divided twice. A loss of your own is judged by the numbers that scale it, "
    "which for a `compute_loss_func` are read from the device once. A constant that equals the "
    "accumulation steps, or a count that you keep yourself, may not settle it: a warning then says "
    "which way it was taken. Divide by `num_items_in_batch`, or return a plain mean, to be sure.",
    fingerprint=Fingerprint(
        STEP, digests=["d19227e9b139", "500f81cc26d7", "0156c426b2f2", "efa87f07e885"]
    ),
)

# Not every model that accepts the count of tokens uses it, so the loss function has to tell.
_counted_losses: list[Any] = []
_watch = {"on": False}
_warned: weakref.WeakSet[Any] = weakref.WeakSet()  # Trainers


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
    evidence, backward = (
        Evidence(self, inputs, num_items_in_batch, _counted_losses),
        engine.backward,
    )

    def backward_undivided(loss: Any, **options: Any) -> Any:
        if "scale_wrt_gas" in options or getattr(engine, "scale_wrt_gas", None) is not None:
            return backward(loss, **options)
        verdict = evidence.verdict_on(loss)
        if not verdict.sure and self not in _warned:
            _warned.add(self)
            _warn_of_a_guess(verdict.divided)
        if verdict.divided:
            patch.trigger(changed_result=verdict.sure)
            options["scale_wrt_gas"] = False
        return backward(loss, **options)

    with contextlib.ExitStack() as loans:
        loans.callback(_counted_losses.clear)
        loans.enter_context(lent(_watch, "on", True))
        loans.enter_context(lent(vars(engine), "backward", backward_undivided))
        for name, watcher in evidence.watchers().items():
            loans.enter_context(lent(vars(self), name, watcher))
        return original(self, model, inputs, num_items_in_batch)


def _warn_of_a_guess(divided: bool) -> None:
    guess = (
        "It takes it that it is, and keeps DeepSpeed from dividing it. If the loss is one "
        "micro-batch's mean, turn this patch off."
        if divided
        else "It takes it that it is not, and lets DeepSpeed divide it. If it is, divide its sum "
        "by `num_items_in_batch` instead, with no weight that equals the number of steps."
    )
    warn(
        f"{patch.id} cannot tell whether your loss is already divided among the accumulation "
        f"steps. {guess}"
    )
