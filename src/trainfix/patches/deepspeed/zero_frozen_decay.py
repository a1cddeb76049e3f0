from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import ENGINE

patch = Patch(
    "deepspeed-zero-frozen-decay",
    summary="ZeRO applies weight decay to frozen parameters that are in the optimizer",
    symptoms=[SILENT],
    cause="They are flattened with the others and stepped with zero gradients: by ZeRO-1 and "
    "ZeRO-2 before 0.6.1, by ZeRO-3 before 0.8.0, and by `BF16_Optimizer`.",
    fix="Takes them out of each group that has weight decay, as later releases do. A group with "
    "nothing else loses its decay instead.",
    affects=releases("deepspeed", since="0.4.0", fixed="0.9.1", untested_since="0"),
    default=False,
    unpatched="frozen parameters in a group with weight decay shrank at every step.",
    limits="It is opt-in, because it changes the layout of the optimizer's checkpoint: that then "
    "loads only with the patch, or with the frozen parameters left out of their groups. Under "
    "ZeRO-3 it no longer holds them, so load them from their source.",
    needs=["deepspeed-zero-startup-step"],
    fingerprint=Fingerprint(
        f"{ENGINE}._configure_zero_optimizer",
        "deepspeed.runtime.bf16_optimizer:BF16_Optimizer._setup_for_real_optimizer",
        digests=["387e21a1b7da", "1e757139995a", "03b07ac6e9c2"],
    ),
)
ZERO_1_AND_2_DECAY = releases("deepspeed", fixed="0.6.1")
ZERO_3_DECAYS = releases("deepspeed", fixed="0.8.0")


@patch.wrap(f"{ENGINE}._configure_zero_optimizer")
def spare_under_zero(original: Original, self: Any, optimizer: Any) -> Any:
    is_zero_3 = self.zero_optimization_stage() == 3
    if ZERO_3_DECAYS.covers_installed() if is_zero_3 else ZERO_1_AND_2_DECAY.covers_installed():
        _take_out_the_frozen(optimizer)
    return original(self, optimizer)


@patch.wrap(f"{ENGINE}._configure_bf16_optimizer", when=releases("deepspeed", since="0.6.3"))
def spare_in_bf16(original: Original, self: Any, optimizer: Any) -> Any:
    _take_out_the_frozen(optimizer)
    return original(self, optimizer)


def _take_out_the_frozen(optimizer: Any) -> None:
    for group in getattr(optimizer, "param_groups", ()):
        trained = [one for one in group["params"] if one.requires_grad]
        if group.get("weight_decay") and len(trained) < len(group["params"]):
            patch.trigger()
            group.update({"params": trained} if trained else {"weight_decay": 0.0})
