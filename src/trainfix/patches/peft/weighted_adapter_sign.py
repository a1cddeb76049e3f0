from __future__ import annotations

from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge

COMBINE = "peft.tuners.lora.model:LoraModel._generalized_task_arithmetic_weighted_adapter"

patch = Patch(
    "peft-weighted-adapter-sign",
    summary="`add_weighted_adapter` adds an adapter that a negative weight should subtract",
    symptoms=[SILENT],
    cause="Where it combines the two factors separately, as with `linear` and `ties`, it gives "
    "the weight's sign to both, and so it cancels.",
    fix="Gives the sign to the first factor only, as later releases do.",
    affects=releases("peft", since=Edge("0.18", COMBINE, text=r"sqrt\(abs\("), fixed="0.19"),
    meets=rare("add_weighted_adapter, a negative weight"),
    default_since="0.6.0",
    links=["https://github.com/huggingface/peft/issues/2918"],
    unpatched="`add_weighted_adapter` lost the sign of a negative weight.",
    fingerprint=Fingerprint(COMBINE, digests=["d70146204260"]),
)


@patch.wrap(COMBINE)
def sign_one_factor(
    original: Original,
    self: Any,
    combination_type: str,
    adapters: Any,
    weights: Any,
    target: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    def combine(signed: Any) -> Any:
        return original(self, combination_type, adapters, signed, target, *args, **kwargs)

    scaled = [weight * target.scaling.get(name, 0) for name, weight in zip(adapters, weights)]
    if not any(weight < 0 for weight in scaled):
        return combine(weights)
    import torch

    # Each call gives one factor. DARE must draw in both what it would draw in one.
    devices = {
        parameter.device.index
        for parameter in target.parameters()
        if parameter.device.type == "cuda"
    }
    with torch.random.fork_rng(devices):
        first, _ = combine(weights)
    _, second = combine([-weight if by < 0 else weight for weight, by in zip(weights, scaled)])
    patch.trigger()
    return [first, second]
