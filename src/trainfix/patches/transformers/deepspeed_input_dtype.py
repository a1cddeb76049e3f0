from __future__ import annotations

from typing import Any

from trainfix.core.bug import Traceback, Trait, rare
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name

patch = Patch(
    "transformers-deepspeed-input-dtype",
    summary="Under DeepSpeed in float32, Trainer rounds images and other float inputs to fp16",
    symptoms=[SILENT, CRASH],
    cause="It takes a config that does not mention `fp16` to turn it on. DeepSpeed does not.",
    fix="Gives a float32 model its inputs in float32.",
    affects=releases("transformers", since="4.31", fixed="5.0", untested_since="0")
    & releases("deepspeed"),
    meets=rare("DeepSpeed in float32, float inputs", Trait.DEEPSPEED, Trait.FP32),
    default_since="0.4.0",
    traceback=Traceback(through=r"deepspeed/runtime/engine\.py"),
    errors=["mat1 and mat2 must have the same dtype, but got Half and Float"],
    unpatched="float inputs and labels were rounded to fp16, though the model trained in float32.",
    fingerprint=Fingerprint(
        "transformers.integrations.deepspeed:HfTrainerDeepSpeedConfig.trainer_config_process",
        "transformers.deepspeed:HfTrainerDeepSpeedConfig.trainer_config_process",
        digests=["ccbd86d4efd3", "d8afdcb30b5f"],
    ),
)


@patch.wrap("transformers.trainer:Trainer._prepare_input")
def keep_float32(original: Original, self: Any, data: Any) -> Any:
    if not self.is_deepspeed_enabled:
        return original(self, data)
    import torch

    config = self.accelerator.state.deepspeed_plugin.hf_ds_config
    is_float = torch.is_tensor(data) and data.is_floating_point()
    if not is_float or getattr(config, "_dtype", None) != torch.float16:
        return original(self, data)
    is_asked_for = config.is_true("fp16.enabled") or config.is_true("amp.enabled")
    if is_asked_for or any(
        parameter.dtype == torch.float16 for parameter in self.model.parameters()
    ):
        return original(self, data)
    if data.dtype == torch.float16:  # the model casts it, or fails, as it does without DeepSpeed
        return original(self, data)
    patch.trigger()
    with override_name(vars(config), "_dtype", torch.float32):
        return original(self, data)
