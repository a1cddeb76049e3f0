from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed._targets import ENGINE, HALF_OPTIMIZER

patch = Patch(
    "deepspeed-zero0-frozen-decay",
    summary="Half precision without ZeRO applies weight decay to frozen parameters",
    symptoms=[SILENT],
    cause="Every parameter in the optimizer that has no gradient is given one of zeros, frozen or "
    "not, and stepped. Before 0.10.0 the engine does that too, in any precision.",
    fix="Leaves frozen parameters out of the step.",
    affects=releases("deepspeed", since="0.3.1", fixed="0.19.1", untested_since="0"),
    meets=rare(
        "frozen half-precision weights, no ZeRO",
        Trait.ZERO0 | Trait.ZERO1,
        Trait.HALF,
        Trait.ZERO0 | Trait.FP32_SUM,
    ),
    shows_as=[FindingKind.FROZEN_MOVES],
    default_since="0.1.0",
    unpatched="frozen parameters in a group with weight decay shrank at every step.",
    limits='FusedAdam, which `"type": "Adam"` in the config selects, and LAMB step a whole group '
    "at once and are not corrected. Give them only the parameters that require a gradient.",
    needs=["deepspeed-zero0-startup-step"],
    fingerprint=Fingerprint(
        f"{HALF_OPTIMIZER}.__init__", digests=["d4dbf5c0b56d", "e4aef8197254", "c82dfbc7fa9b"]
    ),
)


@patch.wrap(f"{HALF_OPTIMIZER}.step")
def step_trainable_only(original: Original, self: Any, closure: Any = None) -> Any:
    if self.fused_lamb_legacy or all(p.requires_grad for group in self.fp16_groups for p in group):
        return original(self, closure)
    halves, masters = [], []
    for group, params, copies in zip(
        self.optimizer.param_groups, self.fp16_groups, self.fp32_groups
    ):
        live = [
            at
            for at, parameter in enumerate(params)
            if parameter.requires_grad or parameter.grad is not None
        ]
        if len(live) < len(params) and group.get("weight_decay"):
            patch.trigger()
        halves.append([params[at] for at in live])
        masters.append([copies[at] for at in live])
    # The inner optimizer keeps the others, and skips them for having no gradient.
    with override_attributes(self, fp16_groups=halves, fp32_groups=masters):
        return original(self, closure)


@patch.wrap(
    f"{ENGINE}.buffered_allreduce_fallback",
    when=releases(
        "deepspeed",
        fixed=Edge("0.10.0", f"{ENGINE}._get_gradients_for_reduction", text="requires_grad"),
    ),
)
def take_back_the_zeros(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    frozen = [
        parameter
        for parameter in self.module.parameters()
        if not parameter.requires_grad and parameter.grad is None
    ]
    original(self, *args, **kwargs)
    for param in frozen:
        param.grad = None
    if frozen and not patch.triggered:
        groups = getattr(self.optimizer, "param_groups", [])
        decayed = [group["params"] for group in groups if group.get("weight_decay")]
        if any(not parameter.requires_grad for params in decayed for parameter in params):
            patch.trigger()
