from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed._targets import ENGINE, FUSED_HALF_OPTIMIZER, HALF_OPTIMIZER

KEY = "cur_hysteresis"  # in the optimizer's state, as from 0.19.9

patch = Patch(
    "deepspeed-zero0-hysteresis",
    summary="fp16 without ZeRO ignores `hysteresis`, and lowers the loss scale at every overflow",
    symptoms=[SILENT],
    cause="Its two optimizers have loss scalers of their own, which never read the setting.",
    fix="Keeps the scale through as many overflows as the config allows, and saves their count.",
    affects=releases("deepspeed", since="0.3.1", fixed="0.19.9", untested_since="0"),
    meets=rare("fp16 hysteresis without ZeRO", Trait.ZERO0, Trait.FP16),
    default_since="0.6.0",
    unpatched="the loss scale was lowered at an overflow that `hysteresis` allows.",
    limits="A config that does not name `hysteresis` is left alone, and so is a run whose "
    "checkpoint was written without this patch.",
    fingerprint=Fingerprint(
        f"{HALF_OPTIMIZER}._update_scale", digests=["1c0da1160c56", "372a119aa508", "49f62daa4b3f"]
    ),
)


class Hysteresis:
    def __init__(self, overflows: int, consecutive: bool) -> None:
        self.overflows = self.left = overflows  # the last one lowers the scale
        self.consecutive = consecutive


_of_optimizer: weakref.WeakKeyDictionary[Any, Hysteresis] = weakref.WeakKeyDictionary()


@patch.wrap(f"{ENGINE}._configure_fp16_optimizer")
def read_the_setting(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    built = original(self, *args, **kwargs)
    asked = self._config._param_dict.get("fp16", {})
    if self.fp16_enabled() and self.dynamic_loss_scale() and int(asked.get("hysteresis", 1)) > 1:
        consecutive = bool(asked.get("consecutive_hysteresis"))
        _of_optimizer[built] = Hysteresis(int(asked["hysteresis"]), consecutive)
    return built


@patch.wrap(f"{FUSED_HALF_OPTIMIZER}._update_scale")
@patch.wrap(f"{HALF_OPTIMIZER}._update_scale")
def count_the_overflows(original: Original, self: Any, skip: Any) -> Any:
    hysteresis = _of_optimizer.get(self)
    if hysteresis is None:
        return original(self, skip)
    scaler = getattr(self, "loss_scale_config", self)
    before = scaler.cur_scale
    if skip and hysteresis.left > 1:
        hysteresis.left -= 1
        if before > scaler.min_loss_scale:
            patch.trigger()
        with override_attributes(scaler, scale_factor=1):
            return original(self, skip)
    result = original(self, skip)
    if not skip and (hysteresis.consecutive or scaler.cur_scale > before):
        hysteresis.left = hysteresis.overflows
    return result


@patch.wrap(f"{FUSED_HALF_OPTIMIZER}.state_dict")
@patch.wrap(f"{HALF_OPTIMIZER}.state_dict")
def save_the_count(original: Original, self: Any) -> Any:
    state = original(self)
    if self in _of_optimizer:
        state[KEY] = _of_optimizer[self].left
    return state


@patch.wrap(f"{FUSED_HALF_OPTIMIZER}.load_state_dict")
@patch.wrap(f"{HALF_OPTIMIZER}.load_state_dict")
def load_the_count(
    original: Original, self: Any, state_dict: Any, *args: Any, **kwargs: Any
) -> Any:
    result = original(self, state_dict, *args, **kwargs)
    if KEY not in state_dict:  # that run goes on as it began
        _of_optimizer.pop(self, None)
    elif self in _of_optimizer:
        _of_optimizer[self].left = state_dict[KEY]
    return result
