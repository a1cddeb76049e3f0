from __future__ import annotations

import inspect
from functools import partial
from typing import Any

from trainfix.core.bug import FindingKind, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.deepspeed._targets import ENGINE

patch = Patch(
    "deepspeed-zero-fp16-communication",
    summary="ZeRO sends the gradients of a float32 or bf16 model in fp16, with no loss scale",
    symptoms=[SILENT],
    cause="fp16 is the default type of ZeRO's collectives, whatever the model's. Small gradients "
    "are rounded to zero, and large ones to infinity.",
    fix="Sends them in the model's type, unless the config gives a `communication_data_type`.",
    affects=releases("deepspeed", since="0.5.8", fixed="0.9.0"),
    meets=common("ZeRO in float32 or bf16", Trait.ZERO, Trait.BF16 | Trait.FP32),
    shows_as=[FindingKind.DIFFERS, FindingKind.LOST],
    default_since="0.4.0",
    unpatched="gradients were rounded to fp16 on their way between the ranks.",
    limits="A float32 model then sends twice as many bytes. On 0.8.3, ZeRO-1 in bf16 with float32 "
    "accumulation still sends fp16: give it a `communication_data_type`.",
    fingerprint=Fingerprint(f"{ENGINE}.communication_data_type", digests=["8a910b558750"]),
)
# The default way to reduce, in a contiguous bucket, converts only from these releases on.
BUCKET_CONVERTED = releases("deepspeed", since=Edge("0.7.1"))
ZERO_3_BUCKET_CONVERTED = releases("deepspeed", since=Edge("0.8.2"))
patch.asks(BUCKET_CONVERTED, ZERO_3_BUCKET_CONVERTED)


@patch.wrap(f"{ENGINE}._configure_zero_optimizer")
def send_the_models_type(original: Original, self: Any, optimizer: Any) -> Any:
    """Afterwards, because most of these releases refuse float32 in the constructor."""
    import torch

    built = original(self, optimizer)
    by_default = self._config.communication_data_type is None and not self.fp16_enabled()
    if not by_default or not hasattr(built, "allreduce_bucket"):
        return built
    if getattr(built, "dtype", None) == torch.half:  # the script cast the model itself
        return built
    dtype = torch.bfloat16 if self.bfloat16_enabled() else torch.float32
    built.communication_data_type = dtype
    reducers = {name: getattr(built, name, None) for name in _converting(self)}
    for name, reduce in reducers.items():
        if reduce is not None:
            ignores_setting = "communication_data_type" in inspect.signature(reduce).parameters
            options = {"communication_data_type": dtype} if ignores_setting else {}
            setattr(built, name, partial(_reduce, reduce, **options))
    return built


def _converting(engine: Any) -> list[str]:
    """The optimizer's methods that would have rounded."""
    names = ["allreduce_bucket", "gradient_reduction_w_predivide"]
    if engine.zero_optimization_stage() < 3 and BUCKET_CONVERTED.covers_installed():
        names.append("average_tensor")
    if ZERO_3_BUCKET_CONVERTED.covers_installed():
        names.append("_DeepSpeedZeroOptimizer_Stage3__avg_scatter_grads")
    return names


def _reduce(reduce: Original, *args: Any, **kwargs: Any) -> Any:
    patch.trigger()
    return reduce(*args, **kwargs)
