from __future__ import annotations

import contextlib
from functools import partial
from typing import Any

from trainfix.core.bug import FindingKind, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed._late import came_in_mid_step, came_in_this_micro_batch
from trainfix.patches.deepspeed._outputs import Edge, Outputs, other_engines, outputs_of
from trainfix.patches.deepspeed._targets import ENGINE

patch = Patch(
    "deepspeed-accumulation-scaling",
    summary="Gradients are divided by the accumulation steps twice if the model returns its logits",
    symptoms=[SILENT],
    cause="`engine.backward` leaves the division to a hook on each of the model's outputs. A "
    "gradient that passes two, as from a loss to its logits, is divided twice. One that passes "
    "none, as from a penalty on the weights, is not divided at all.",
    fix="Unless every path from the loss to a weight passes exactly one hook, divides the loss "
    "instead.",
    affects=releases("deepspeed", since="0.18.3", fixed="0.19.6"),
    meets=common("accumulation, with logits returned", Trait.DEEPSPEED, Trait.ACCUMULATION),
    shows_as=[FindingKind.ENGINE_WEIGHT, FindingKind.DIVIDED_TWICE, FindingKind.MISCOUNTED],
    default_since="0.1.0",
    unpatched="gradients were divided by the accumulation steps twice, or some not at all.",
    links=["https://github.com/deepspeedai/DeepSpeed/issues/8224"],
    needs=["deepspeed-tensor-backward-scaling"],  # which marks the outputs, and owns their hooks
    fingerprint=Fingerprint(f"{ENGINE}.backward", digests=["c4ad36ec201e", "04484f2e2f2a"]),
)


@patch.wrap(f"{ENGINE}.backward")
def divide_exactly_once(
    original: Original, self: Any, loss: Any, retain_graph: bool = False, scale_wrt_gas: bool = True
) -> Any:
    steps = self.gradient_accumulation_steps()
    divides = scale_wrt_gas and steps > 1 and getattr(loss, "grad_fn", None) is not None
    outputs = outputs_of(self)
    unmarked = outputs.marked_at != self.micro_steps and came_in_this_micro_batch(patch, self)
    if not divides or self.pipeline_parallelism or unmarked or came_in_mid_step(patch, self):
        return original(self, loss, retain_graph, scale_wrt_gas)
    bypasses = _bypasses(self, outputs, loss)
    with contextlib.ExitStack() as undo:
        if bypasses is not None:
            for node, position in bypasses:
                undo.callback(node.register_hook(partial(_divide, position, steps)).remove)
            return original(self, loss, retain_graph, scale_wrt_gas)
        patch.trigger()
        for each in (outputs, *other_engines(outputs)):
            undo.enter_context(override_attributes(each, loss_is_divided=True))
        # The hooks go on reading it, in a later `loss.backward()`.
        undo.callback(setattr, self, "_scale_wrt_gas", True)
        return original(self, loss / steps, retain_graph, False)


def _bypasses(engine: Any, outputs: Outputs, loss: Any) -> list[tuple[Any, int]] | None:
    """None unless each path from the loss to the engine's weights passes one hook, its own.

    Otherwise, each (node, position) at which a gradient turns away from every hook, towards an
    input or a critic's weights. Dividing it there leaves the engine's own gradients as they are.
    """
    others, weights = other_engines(outputs), None
    takers: dict[Any, list[Any]] = {}  # for each node above the hooks, those that take it in
    hooked: set[Edge] = set()
    seen, queue = set(), [(None, (loss.grad_fn, loss.output_nr), False)]
    while queue:
        taker, edge, divided = queue.pop()  # divided: by another engine's hook
        node = edge[0]
        hooks = outputs.hooks_on(edge)
        if not divided:
            takers.setdefault(node, []).append(taker)
        if (edge, divided) in seen:
            continue
        seen.add((edge, divided))
        if hooks and (divided or hooks > 1 or any(outputs.feeding(node))):
            return None
        if hooks or (not divided and any(other.hooks_on(edge) for other in others)):
            hooked.add(edge)
            divided = True
        if hasattr(node, "variable"):
            weights = weights or set(map(id, engine.module.parameters()))
            if id(node.variable) in weights:
                return None
        elif hasattr(node, "run_function") and not divided:  # a checkpoint hides its weights
            return None
        elif not hooks:
            queue += [
                (node, function, divided)
                for function in node.next_functions
                if function[0] is not None
            ]
    return _turnings(takers, hooked) if hooked else None


def _turnings(takers: dict[Any, list[Any]], hooked: set[Edge]) -> list[tuple[Any, int]]:
    above, queue = set(), [taker for node, _ in hooked for taker in takers[node]]
    while queue:
        node = queue.pop()
        if node is not None and node not in above:
            above.add(node)
            queue += takers[node]
    return [
        (node, position)
        for node in above
        for position, edge in enumerate(node.next_functions)
        if edge[0] is not None and edge[0] not in above and edge not in hooked
    ]


def _divide(position: int, steps: int, passed_on: tuple[Any, ...], _: Any) -> Any:
    if passed_on[position] is None:
        return None
    return (*passed_on[:position], passed_on[position] / steps, *passed_on[position + 1 :])
