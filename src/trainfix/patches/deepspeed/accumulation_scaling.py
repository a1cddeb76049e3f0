from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._outputs import Outputs, outputs_of
from trainfix.patches.deepspeed._targets import ENGINE
from trainfix.patches.deepspeed._zero import pretending

patch = Patch(
    "deepspeed-accumulation-scaling",
    summary="Gradients are divided by the accumulation steps twice if the model returns its logits",
    symptoms=[SILENT],
    cause="`engine.backward` leaves the division to a hook on each of the model's outputs. A "
    "gradient that passes two, as from a loss to its logits, is divided twice. One that passes "
    "none, as from a penalty on the weights, is not divided at all.",
    fix="Unless every path from the loss passes exactly one hook, divides the loss instead.",
    affects=releases("deepspeed", since="0.18.3", fixed="0.19.6"),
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
    if not divides or self.pipeline_parallelism or _passes_one_hook(outputs, loss):
        return original(self, loss, retain_graph, scale_wrt_gas)
    patch.trigger()
    try:
        with pretending(outputs, loss_is_divided=True):
            return original(self, loss / steps, retain_graph, False)
    finally:
        self._scale_wrt_gas = True  # the hooks go on reading it, in a later `loss.backward()`


def _passes_one_hook(outputs: Outputs, loss: Any) -> bool:
    """On every path from the loss to a weight."""
    seen, queue = set(), [(loss.grad_fn, loss.output_nr)]
    while queue:
        node, _ = edge = queue.pop()
        if node is None or edge in seen:
            continue
        seen.add(edge)
        hooks = outputs.hooks_on(edge)
        if hooks > 1 or (hooks and any(outputs.feeding(node))):
            return False
        if not hooks:
            if not node.next_functions:
                return False
            queue += node.next_functions
    return True
