from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed import _passes
from trainfix.patches.deepspeed._late import came_in_mid_step
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._outputs import MAKE_HOOK, Edge, outputs_of
from trainfix.patches.deepspeed._targets import ENGINE

patch = Patch(
    "deepspeed-tensor-backward-side-loss",
    summary="`loss.backward()` does not divide a loss term that bypasses the model's outputs",
    symptoms=[SILENT],
    cause="The division by the accumulation steps is left to a hook on each of the model's "
    "outputs. A penalty on the weights, or a router's loss that is kept on a module, passes none.",
    fix="If a path from the loss to a weight passes no hook, divides the loss instead.",
    affects=releases("deepspeed", since="0.18.3", open_through=NEWEST),
    meets=rare("loss.backward() with a penalty term", Trait.DEEPSPEED, Trait.ACCUMULATION),
    default_since="0.6.0",
    unpatched="`loss.backward()` did not divide a term of the loss by the accumulation steps.",
    limits="A term that the script itself divides by the accumulation steps is left alone. If "
    "those are 2, or the division is part of a coefficient, turn this patch off. A `backward()` "
    "that passes no output at all, or those of two engines, is left alone: call "
    "`engine.backward(loss)` for it.",
    needs=["deepspeed-tensor-backward-scaling"],  # which marks the outputs, and owns their hooks
    fingerprint=Fingerprint(
        MAKE_HOOK,
        f"{ENGINE}._backward_prologue_per_tensor",
        digests=["1eb0d0172273", "514b7c41ce33", "d4f884cb0222"],
    ),
)
patch.wrap(MAKE_HOOK)(_passes.note_the_engine)


@patch.wrap(_passes.BACKWARD)
def divide_the_whole_loss(original: Original, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    import torch

    roots = _passes.roots_of(tensors)
    edges = _passes.edges_of(roots)
    engine = _bypassed(_passes.reach_of(edges))
    if engine is None or _divides_those_terms_itself(edges, engine):
        return original(tensors, *args, **kwargs)
    patch.trigger()
    with torch.enable_grad():
        divided = [root / engine.gradient_accumulation_steps() for root in roots]
    with override_attributes(outputs_of(engine), loss_is_divided=True):
        return original(divided, *args, **kwargs)


def _bypassed(reach: _passes.Reach) -> Any:
    """The engine whose hooks would divide only a part of this pass."""
    if len(reach.engines) != 1 or not (reach.weights or reach.hides_weights):
        return None
    engine = reach.engines[0]
    divides = getattr(engine, "_scale_wrt_gas", True) and not outputs_of(engine).loss_is_divided
    if not divides or came_in_mid_step(patch, engine):
        return None
    own = not reach.weights.isdisjoint(map(id, engine.module.parameters()))
    return engine if own or reach.hides_weights else None


def _divides_those_terms_itself(edges: list[Edge], engine: Any) -> bool:
    steps = engine.gradient_accumulation_steps()
    if steps == 2:  # a half is a common coefficient
        return False
    terms = [term for edge in edges for term in _passes.terms_of(edge, engine)]
    rest = [
        term
        for term in terms
        if not _passes.is_divided(term[0], steps) or _passes.reach_of([term]).engines
    ]
    return len(rest) < len(terms) and _bypassed(_passes.reach_of(rest)) is None
