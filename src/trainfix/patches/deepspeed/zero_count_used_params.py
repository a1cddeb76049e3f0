from __future__ import annotations

from typing import Any, Iterable

from trainfix.core.bug import Trait, common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._library import NEWEST

COUNT = "deepspeed.runtime.utils:count_used_parameters_in_backward"
LACKS_THE_HELPER = releases("torch", fixed="2.2")
HELPER_NEEDS_GRAD_MODE = releases("torch", since="2.2", fixed="2.4.1")

patch = Patch(
    "deepspeed-zero-count-used-params",
    summary="ZeRO crashes in its first backward pass on torch 2.4.0 and earlier",
    symptoms=[CRASH],
    cause="ZeRO counts the weights of a backward pass with a private helper of torch. Before 2.2 "
    "there is none, and until 2.4.1 it fails inside a backward hook, where grad mode is off.",
    fix="Counts in grad mode, and without the helper where torch has none.",
    affects=releases("deepspeed", since="0.18.3", open_through=NEWEST) & LACKS_THE_HELPER
    | releases("deepspeed", since="0.18.3", fixed="0.18.7") & HELPER_NEEDS_GRAD_MODE,
    meets=common("any ZeRO", Trait.ZERO),
    default_since="0.1.0",
    errors=["requires internal PyTorch APIs", "has no attribute 'next_functions'"],
    links=["https://github.com/deepspeedai/DeepSpeed/issues/7830"],
    fingerprint=Fingerprint(COUNT, digests=["18320c904d89", "baafbe3eaf3f"]),
)


@patch.wrap(COUNT)
def count_on_old_torch(original: Original, parameters: Iterable[Any]) -> Any:
    import torch

    patch.trigger()
    with torch.enable_grad():
        if hasattr(torch.autograd.graph, "_get_grad_fn_or_grad_acc"):
            return original(parameters)
        # A view's parent in the graph is the node that accumulates the weight's gradient.
        views = [weight.view_as(weight) for weight in parameters if weight.requires_grad]
    accumulators = {view.grad_fn.next_functions[0][0] for view in views}
    return sum(map(torch._C._will_engine_execute_node, accumulators))
