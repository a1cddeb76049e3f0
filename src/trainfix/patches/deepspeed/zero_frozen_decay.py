from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import FindingKind, Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.core.errors import TrainfixError
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import deepspeed as checkpoints
from trainfix.patches._overrides import override_name
from trainfix.patches.deepspeed._flat_parts import parts_of
from trainfix.patches.deepspeed._targets import (
    BF16_OPTIMIZER,
    BF16_OPTIMIZER_CAME,
    ENGINE,
    OLD_ZERO_2,
    OPTIMIZER_MOVED,
    ZERO_1_AND_2,
    ZERO_3,
)

OLD_ZERO_3 = "deepspeed.runtime.zero.stage3:FP16_DeepSpeedZeroOptimizer_Stage3"
VARIABLE = "TRAINFIX_DEEPSPEED_ZERO_FROZEN_DECAY"

patch = Patch(
    "deepspeed-zero-frozen-decay",
    summary="ZeRO applies weight decay to frozen parameters that are in the optimizer",
    symptoms=[SILENT],
    cause="They are flattened with the others and stepped with zero gradients: by ZeRO-1 and "
    "ZeRO-2 before 0.6.1, by ZeRO-3 before 0.8.0, and by `BF16_Optimizer`.",
    fix="Puts their values back after each step, which leaves the checkpoint's layout alone. If "
    "the patch is named, it takes them out of each group that has weight decay instead, as later "
    "releases do.",
    affects=releases("deepspeed", since="0.4.0", fixed="0.9.1", untested_since="0"),
    meets=occasional("weight decay with frozen weights", Trait.DEEPSPEED),
    shows_as=[FindingKind.FROZEN_MOVES],
    default_since="0.6.0",
    footing=UPDATES,
    unpatched="frozen parameters in a group with weight decay shrank at every step.",
    limits="Each step copies a rank's share of the frozen weights. Turn the patch on by name to "
    "save that copy and their optimizer state, and to cure `legacy_stage1`. Its checkpoints then "
    "load only with the patch named, or with the frozen weights in no group, and ZeRO-3's no "
    "longer hold them.",
    needs=["deepspeed-zero-startup-step"],
    fingerprint=Fingerprint(
        f"{ENGINE}._configure_zero_optimizer",
        "deepspeed.runtime.bf16_optimizer:BF16_Optimizer._setup_for_real_optimizer",
        digests=["387e21a1b7da", "1e757139995a", "03b07ac6e9c2"],
    ),
)
ZERO_1_AND_2_DECAY = releases(
    "deepspeed", fixed=Edge("0.6.1", f"{ZERO_1_AND_2}.__init__", text="trainable_parameters")
)
ZERO_3_DECAYS = releases(
    "deepspeed", fixed=Edge("0.8.0", f"{ZERO_3}._get_trainable_parameter_groups")
)
patch.asks(ZERO_1_AND_2_DECAY, ZERO_3_DECAYS)
HAS_BF16_OPTIMIZER = releases("deepspeed", since=BF16_OPTIMIZER_CAME)
DECAYING = {
    OLD_ZERO_2: releases("deepspeed", fixed=OPTIMIZER_MOVED),
    ZERO_1_AND_2: releases("deepspeed", since=OPTIMIZER_MOVED) & ZERO_1_AND_2_DECAY,
    OLD_ZERO_3: releases("deepspeed", fixed=OPTIMIZER_MOVED),
    ZERO_3: releases("deepspeed", since=OPTIMIZER_MOVED) & ZERO_3_DECAYS,
    BF16_OPTIMIZER: HAS_BF16_OPTIMIZER,
}
# By DeepSpeed's optimizer. One that is frozen only later may have a gradient from before.
_frozen_at_the_start: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


@patch.wrap(f"{ENGINE}._configure_zero_optimizer")
def spare_under_zero(original: Original, self: Any, optimizer: Any) -> Any:
    is_zero_3 = self.zero_optimization_stage() == 3
    if ZERO_3_DECAYS.covers_installed() if is_zero_3 else ZERO_1_AND_2_DECAY.covers_installed():
        return spare_the_frozen(original, self, optimizer)
    return original(self, optimizer)


@patch.wrap(f"{ENGINE}._configure_bf16_optimizer", when=HAS_BF16_OPTIMIZER)
def spare_the_frozen(original: Original, self: Any, optimizer: Any) -> Any:
    groups = getattr(optimizer, "param_groups", ())
    frozen = [
        parameter
        for group in groups
        for parameter in group["params"]
        if not parameter.requires_grad
    ]
    if patch.choice.is_named:  # the checkpoints of a job that names it have this layout
        _take_out_the_frozen(groups)
    built = original(self, optimizer)
    if frozen:
        _frozen_at_the_start[built] = frozen
    return built


def hold_the_frozen(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    frozen = {
        id(weight) for weight in _frozen_at_the_start.get(self, ()) if not weight.requires_grad
    }
    if not frozen:
        return original(self, *args, **kwargs)
    inner, inner_step = self.optimizer, self.optimizer.step

    def step(*args: Any, **kwargs: Any) -> Any:
        decayed = [group["params"] for group in inner.param_groups if group.get("weight_decay")]
        parts = [
            part for some in decayed for group in some for part in parts_of(self, group, frozen)
        ]
        held = [(part, part.clone()) for part in parts] if parts and patch.corrects(self) else []
        result = inner_step(*args, **kwargs)
        for part, before in held:
            part.copy_(before)
        return result

    with override_name(vars(inner), "step", step):
        return original(self, *args, **kwargs)


for _home, _gate in DECAYING.items():
    patch.wrap(f"{_home}.step", when=_gate, optional=True)(hold_the_frozen)
    checkpoints.keep_with_optimizer(patch, _home, _gate)


@patch.wrap(f"{ENGINE}._load_checkpoint")
def refuse_the_other_layout(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """`BF16_Optimizer` would pad a shorter state, and load it into the wrong weights."""
    _, rest = result = original(self, *args, **kwargs)
    frozen = {id(weight) for weight in _frozen_at_the_start.get(self.optimizer or self, ())}
    resumes = kwargs.get("load_optimizer_states", True) and not kwargs.get("load_module_only")
    if frozen and resumes and isinstance((rest or {}).get("param_shapes"), list):
        saved, here = (
            {name for group in shapes for name in group}
            for shapes in (rest["param_shapes"], self._get_zero_param_shapes())
        )
        names = {
            name for name, parameter in self.module.named_parameters() if id(parameter) in frozen
        }
        if saved != here and saved ^ here <= names and not _is_universal(self):
            raise TrainfixError(
                f"{patch.id}: the checkpoint's optimizer {'lacks' if here - saved else 'holds'} "
                f"the frozen parameters, such as {min(saved ^ here)}. They are taken out when "
                f"{VARIABLE}=1 is set, so {'set' if here - saved else 'unset'} it."
            )
    return result


def _is_universal(engine: Any) -> bool:
    return hasattr(engine, "load_universal_checkpoint") and engine.load_universal_checkpoint()


def _take_out_the_frozen(groups: Any) -> None:
    for group in groups:
        trained = [parameter for parameter in group["params"] if parameter.requires_grad]
        if group.get("weight_decay") and len(trained) < len(group["params"]):
            patch.trigger()
            group.update({"params": trained} if trained else {"weight_decay": 0.0})
