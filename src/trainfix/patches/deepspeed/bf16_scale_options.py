from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._library import NEWEST

READ = "deepspeed.runtime.precision_config:get_bfloat16_config"
SECTIONS = ("bf16", "bfloat16")
OF_FP16 = {
    *("loss_scale", "initial_scale_power", "loss_scale_window", "min_loss_scale"),
    *("hysteresis", "consecutive_hysteresis", "auto_cast"),
}

patch = Patch(
    "deepspeed-bf16-scale-options",
    summary="A config whose `bf16` section has fp16's loss scale options is refused",
    symptoms=[CRASH],
    cause="bf16 has no loss scale, and DeepSpeed used to ignore those options there. It now "
    "refuses every key that it does not know.",
    fix="Ignores them again. Any other unknown key is still refused.",
    affects=releases("deepspeed", since="0.17.1", open_through=NEWEST),
    meets=occasional("loss scale options in the bf16 section", Trait.DEEPSPEED),
    default_since="0.7.0",
    errors=["for DeepSpeedBF16Config"],
    fingerprint=Fingerprint(READ, digests=["8d1081e9f748"]),
)


@patch.wrap(READ)
def leave_them_out(original: Original, param_dict: Any) -> Any:
    sections = {
        name: param_dict[name] for name in SECTIONS if isinstance(param_dict.get(name), dict)
    }
    kept = {
        name: {key: value for key, value in section.items() if key not in OF_FP16}
        for name, section in sections.items()
    }
    if kept == sections:
        return original(param_dict)
    patch.trigger()
    return original({**param_dict, **kept})
