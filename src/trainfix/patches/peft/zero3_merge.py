from __future__ import annotations

import contextlib
import functools
from typing import Any

from trainfix.core.bug import Traceback, Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.core.errors import TrainfixError
from trainfix.patches._overrides import override_name
from trainfix.patches._saving import meeting, zero3
from trainfix.patches.peft._library import NEWEST

MOVED = Edge("0.6", "peft.tuners.lora.model")

patch = Patch(
    "peft-zero3-merge",
    summary="Under ZeRO-3, `merge_and_unload` drops the adapter and merges nothing",
    symptoms=[SILENT],
    cause="It multiplies and adds the empty tensors that stand for the partitioned weights.",
    fix="Gathers each layer of LoRA while it is merged, if every rank calls it. Otherwise it stops "
    "before it changes the model.",
    affects=releases("peft", since="0.5", open_through=NEWEST, untested_since="0")
    & releases("deepspeed"),
    meets=occasional("merging an adapter under ZeRO-3", Trait.ZERO3),
    default_since="0.7.0",
    errors=["The size of tensor a (0) must match the size of tensor b"],
    traceback=Traceback(through="merge_and_unload"),
    unpatched="the merged model was the base model, without the adapter.",
    limits="Rank 0 waits 20 s for the other ranks, and those wait five minutes. Around "
    "`merge_adapter`, and for other methods than LoRA, use `deepspeed.zero.GatheredParameters`.",
    fingerprint=Fingerprint(
        "peft.tuners.tuners_utils:BaseTuner._unload_and_optionally_merge",
        "peft.tuners.lora.model:LoraModel._unload_and_optionally_merge",
        "peft.tuners.lora:LoraModel._unload_and_optionally_merge",
        digests=["7bb23f80f05f", "be521c2ce729"],
    ),
)


@patch.wrap("peft.tuners.lora:LoraModel.merge_and_unload", when=releases("peft", fixed=MOVED))
@patch.wrap("peft.tuners.lora.model:LoraModel.merge_and_unload", when=releases("peft", since=MOVED))
def gather_each_layer(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    from peft.tuners.lora import LoraLayer

    layers: list[Any] = [module for module in self.modules() if isinstance(module, LoraLayer)]
    weights = (weight for layer in layers if not layer.merged for weight in layer.parameters())
    empty = next(filter(zero3.is_placeholder, weights), None)
    if empty is None:
        return original(self, *args, **kwargs)
    if not meeting.everyone_comes(empty.ds_process_group):
        patch.trigger(changed_result=False)
        raise TrainfixError(
            f"{patch.id}: {zero3.ALONE}, so nothing would be merged. Call `merge_and_unload` on "
            "every rank, or save the adapter and merge it in a process without DeepSpeed."
        )
    patch.trigger()
    with contextlib.ExitStack() as stack:
        for layer in layers:
            merge = functools.partial(_merge_whole, layer, layer.merge)
            stack.enter_context(override_name(vars(layer), "merge", merge))
        return original(self, *args, **kwargs)


def _merge_whole(layer: Any, merge: Original, *args: Any, **kwargs: Any) -> Any:
    from deepspeed.runtime.zero import GatheredParameters

    weights = [weight for weight in layer.parameters() if hasattr(weight, "ds_id")]
    with GatheredParameters(weights, modifier_rank=0):
        zero3.require_whole(weights)
        return merge(*args, **kwargs)
