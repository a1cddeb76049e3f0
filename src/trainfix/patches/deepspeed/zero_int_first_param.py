from __future__ import annotations

from typing import Any

from trainfix.core.bug import Traceback, Trait, rare
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._targets import ENGINE, ZERO_1_AND_2

CONVERT = (
    "deepspeed.runtime.zero.parameter_offload:DeepSpeedZeRoOffload._convert_to_zero_parameters"
)

patch = Patch(
    "deepspeed-zero-int-first-param",
    summary="ZeRO takes the model's dtype from its first parameter, even a frozen integer one",
    symptoms=[SILENT, CRASH],
    cause="ZeRO-3 checks the dtype of the model's first parameter. Every stage also gives its "
    "gradient buffers the dtype of the optimizer's first one, frozen or not.",
    fix="Uses the dtype of the parameters that are trained.",
    affects=releases("deepspeed", since="0.6.7", open_through=NEWEST, untested_since="0"),
    meets=rare("an integer first parameter", Trait.DEEPSPEED),
    default_since="0.1.0",
    traceback=Traceback(through="deepspeed/runtime/zero/|Invalid data type"),
    errors=["Invalid data type torch.", "can't be cast to the desired output type"],
    unpatched="gradients were cast to the type of a frozen parameter.",
    fingerprint=Fingerprint(
        CONVERT,
        f"{ZERO_1_AND_2}.__init__",
        digests=["9980db404061", "95a76cc5b072", "7f6fc1fdc67f", "9b0d5a9af37b"],
    ),
)


@patch.wrap(
    CONVERT,
    when=releases(
        "deepspeed",
        since=Edge("0.12.3", "deepspeed.runtime.zero.partition_parameters", text="dtype_params"),
    ),
)  # no mixed types before
def take_a_supported_dtype(
    original: Original, self: Any, ds_config: Any, module: Any, mpu: Any
) -> None:
    import torch

    supported = (torch.float16, torch.bfloat16, torch.float32)
    dtype = next(
        (parameter.dtype for parameter in module.parameters() if parameter.dtype in supported),
        self.dtype,
    )
    if self.dtype not in supported and dtype in supported:
        patch.trigger(changed_result=False)
        self.dtype = dtype
    original(self, ds_config, module, mpu)


@patch.wrap(f"{ENGINE}._configure_zero_optimizer")
def lead_with_the_trained_dtype(original: Original, self: Any, optimizer: Any) -> Any:
    groups = optimizer.param_groups if optimizer is not None else []
    for group in groups:
        trained = next(
            (parameter for parameter in group["params"] if parameter.requires_grad), None
        )
        if trained is not None:
            _lead_with(groups[0], trained)
            _lead_with(group, trained)  # it becomes the first if frozen groups are removed
            break
    return original(self, optimizer)


def _lead_with(group: dict[str, Any], trained: Any) -> None:
    """ZeRO skips frozen parameters, and replaces each group's list once it has read it."""
    import torch

    leading = group["params"][0].dtype
    if leading != trained.dtype:
        loses_nothing = torch.promote_types(leading, trained.dtype) == leading
        # An integer type ends in a crash, or with float32 accumulation goes unused.
        patch.trigger(changed_result=leading.is_floating_point and not loses_nothing)
        group["params"] = [trained.new_empty(0), *group["params"]]
