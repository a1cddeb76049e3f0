from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.core.bug import FindingKind, Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._late import came_in_mid_step
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._outputs import MAKE_HOOK, outputs_of
from trainfix.patches.deepspeed._targets import ENGINE

patch = Patch(
    "deepspeed-tensor-backward-scaling",
    summary="`loss.backward()` divides by the accumulation steps twice if logits are returned",
    symptoms=[SILENT],
    cause="A hook on each of the model's outputs divides its gradient by the accumulation steps. "
    "Where one output is computed from another, as a loss is from logits, gradients pass both.",
    fix="Undoes one division on the way from one output to the next.",
    affects=releases("deepspeed", since="0.18.3", open_through=NEWEST),
    meets=occasional("loss.backward() with accumulation", Trait.DEEPSPEED, Trait.ACCUMULATION),
    shows_as=[FindingKind.ENGINE_WEIGHT],
    default_since="0.1.0",
    unpatched="`loss.backward()` divided gradients by the accumulation steps more than once.",
    fingerprint=Fingerprint(
        MAKE_HOOK,
        f"{ENGINE}._backward_prologue_per_tensor",
        digests=["514b7c41ce33", "1eb0d0172273"],
    ),
)


@patch.wrap(MAKE_HOOK)
def mark_the_output(original: Original, self: Any, tensor: Any) -> Any:
    hook = original(self, tensor)
    engine = getattr(self.preprocess_per_tensor_fn, "__self__", None)
    if engine is None or engine.gradient_accumulation_steps() == 1 or engine.pipeline_parallelism:
        return hook
    if came_in_mid_step(patch, engine):
        return hook
    outputs = outputs_of(engine)
    outputs.marked_at = engine.micro_steps
    return partial(_divide_once, hook, engine, outputs.mark(tensor) > 1)


def _divide_once(hook: Original, engine: Any, repeated: bool, grad: Any) -> Any:
    import torch

    outputs = outputs_of(engine)
    outputs.note_backward()
    divided = hook(grad)
    if outputs.loss_is_divided:
        return grad
    if divided is grad or engine._running_engine_backward or not accumulates(engine):
        return divided
    if repeated:  # the model returned this tensor twice
        patch.trigger()
        return grad
    for node, position in outputs.feeding(torch._C._current_autograd_node()):
        if not node.metadata.get((outputs, "undoes", position)):
            node.metadata[outputs, "undoes", position] = True
            node.register_hook(partial(_undo_division, engine, position))
    return divided


def accumulates(engine: Any) -> bool:
    """Whether this pass adds to the weights' gradients, which `autograd.grad` does not."""
    import torch

    if torch.autograd._is_checkpoint_valid():  # it names no inputs
        return True
    with torch.enable_grad():
        views = [
            parameter.view_as(parameter)
            for parameter in engine.module.parameters()
            if parameter.requires_grad
        ]
    accumulators = (view.grad_fn.next_functions[0][0] for view in views)
    try:
        return any(map(torch._C._will_engine_execute_node, accumulators))
    except RuntimeError:  # for a weight whose gradient `autograd.grad` returns
        return False


def _undo_division(engine: Any, position: int, passed_on: tuple[Any, ...], _: Any) -> Any:
    if passed_on[position] is None or engine._running_engine_backward:
        return None
    if outputs_of(engine).loss_is_divided or not accumulates(engine):  # a retained graph
        return None
    patch.trigger()
    restored = passed_on[position] * engine.gradient_accumulation_steps()
    return (*passed_on[:position], restored, *passed_on[position + 1 :])
