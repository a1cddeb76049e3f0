from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, RaisedElsewhere, Trait, occasional
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.deepspeed._outputs import MAKE_HOOK, announce_every_pass
from trainfix.patches.deepspeed._targets import ENGINE

patch = Patch(
    "deepspeed-tensor-backward-end",
    summary="`loss.backward()` is finished too early under reentrant checkpointing, or never",
    symptoms=[SILENT, CRASH],
    cause="The end of a pass is found by counting gradient hooks. Reentrant checkpointing hides "
    "some from the count, and ZeRO-1 without `contiguous_gradients` may have none.",
    fix="Finishes the pass when autograd does, if it has reached any weight.",
    affects=releases(
        "deepspeed", since=Edge("0.18.3", f"{ENGINE}._backward_prologue_per_tensor"), fixed="0.18.5"
    ),
    meets=occasional("loss.backward(), reentrant checkpoints", Trait.DEEPSPEED),
    shows_as=WRONG_GRADIENT,
    default_since="0.1.0",
    errors=["KeyError: 0", RaisedElsewhere("unknown parameter type")],
    unpatched="`loss.backward()` reduced gradients before it had made them all, or not at all.",
    links=["https://github.com/deepspeedai/DeepSpeed/pull/7780"],
    needs=["deepspeed-zero-repeated-backward"],
    fingerprint=Fingerprint(f"{ENGINE}._backward_prologue", digests=["4c8e0516fd7d"]),
)

# For each engine in a `loss.backward()`, how often the count has called the pass finished.
_endings: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
# An engine that only passes a gradient on, as a reward model does, never steps with what changed.
_corrected: weakref.WeakSet[Any] = weakref.WeakSet()
patch.wrap(MAKE_HOOK)(announce_every_pass)


@patch.wrap(f"{ENGINE}._backward_prologue")
def finish_with_autograd(original: Original, self: Any) -> None:
    import torch

    original(self)
    if not self._running_engine_backward and not self.pipeline_parallelism:
        _renew_post_hook(self)
        _endings[self] = 0
        before = _progress(self)
        torch.autograd.Variable._execution_engine.queue_callback(lambda: _finish(self, before))


@patch.wrap(f"{ENGINE}._backward_post_hook")
def hold_back(original: Original, self: Any) -> None:
    if self in _endings:
        _endings[self] += 1
    else:
        original(self)


@patch.wrap(f"{ENGINE}.step")
def tell_of_a_correction(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if self in _corrected:
        patch.trigger()
    return original(self, *args, **kwargs)


def _renew_post_hook(engine: Any) -> None:
    """An engine that is older than the patch gave its optimizer the unwrapped method."""
    hooks = getattr(engine.optimizer, "_grad_acc_post_hooks", [])
    wrapped = engine._backward_post_hook
    for at, hook in enumerate(hooks):
        if getattr(hook, "__self__", None) is engine and hook.__name__ == wrapped.__name__:
            hooks[at] = wrapped


def _finish(engine: Any, before: tuple[int, object]) -> None:
    endings = _endings.pop(engine, None)
    if endings is None:  # the callback of another forward call has run
        return
    count, gradients = _progress(engine)
    if endings or count != before[0]:
        if endings != 1:
            patch.trigger(changed_result=False)
            _corrected.add(engine)
        engine._backward_post_hook()
    # `autograd.grad`, or a pass through a frozen model, leaves nothing to reduce.
    elif gradients != before[1] and not _is_unscaled(engine):
        patch.trigger(changed_result=False)  # with no hooks, a step would have crashed
        engine._backward_post_hook()


def _is_unscaled(engine: Any) -> bool:
    """As when another engine's loss passes through this one. Finishing would raise."""
    return (
        bool(getattr(engine.optimizer, "needs_scaler", bool)())
        and not engine._manual_backward_expected
    )


def _progress(engine: Any) -> tuple[int, object]:
    """Changes when a weight gets a gradient, whether or not it has a hook to count it."""
    gradients = (weight.grad for weight in engine.module.parameters())
    versions = [(id(gradient), gradient._version) for gradient in gradients if gradient is not None]
    return getattr(engine.optimizer, "_remaining_grad_acc_hooks", 0), versions
