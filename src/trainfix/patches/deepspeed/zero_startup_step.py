from __future__ import annotations

import contextlib
import copy
import weakref
from typing import Any

from trainfix.core.bug import FindingKind, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches.deepspeed._targets import (
    BF16_OPTIMIZER_CAME,
    ENGINE,
    OLD_ZERO_2,
    ZERO_1_AND_2,
)

patch = Patch(
    "deepspeed-zero-startup-step",
    summary="ZeRO takes an extra optimizer step before training starts",
    symptoms=[SILENT],
    cause="To make the optimizer allocate its state, ZeRO and `BF16_Optimizer` step it once on "
    "zero gradients. That applies weight decay, and puts Adam's bias correction a step ahead.",
    fix="Takes that step without weight decay, and then sets the optimizer's counts back.",
    affects=releases("deepspeed", since="0.4.0", fixed="0.13.2", untested_since="0"),
    meets=common("any ZeRO, or bf16", Trait.DEEPSPEED, Trait.ZERO | Trait.BF16),
    shows_as=[FindingKind.HIDDEN_STEP, FindingKind.WORKING_COPY],
    default_since="0.4.0",
    unpatched="an extra step at start-up decayed the weights or advanced the optimizer's count.",
    limits="SGD's dampening still applies to the first real step. With a partial offload, the "
    "optimizer on the GPU keeps its extra step.",
    links=["https://github.com/deepspeedai/DeepSpeed/pull/5104"],
    fingerprint=Fingerprint(
        f"{OLD_ZERO_2}.initialize_optimizer_states",
        f"{ZERO_1_AND_2}.initialize_optimizer_states",
        digests=["a2d4bdbaa37b", "8eb76a04db44", "7702a7f03475"],
    ),
)
_spared: weakref.WeakSet[Any] = weakref.WeakSet()  # engines that the step would have changed


@patch.wrap(
    f"{ENGINE}._configure_bf16_optimizer", when=releases("deepspeed", since=BF16_OPTIMIZER_CAME)
)
@patch.wrap(f"{ENGINE}._configure_zero_optimizer")
def only_allocate(original: Original, self: Any, optimizer: Any) -> Any:
    step = getattr(optimizer, "step", None)
    if step is None:
        return original(self, optimizer)
    taken = []
    # FusedAdam counts by group, and may have been loaded or used before.
    counts = [(group, copy.deepcopy(group.get("step"))) for group in optimizer.param_groups]

    def step_without_decay(*args: Any, **kwargs: Any) -> Any:
        groups = [group for group in optimizer.param_groups if group["params"]]
        taken.append(any(map(_is_changed_by_a_step, groups)))
        with contextlib.ExitStack() as overrides:
            for group in (group for group in groups if group.get("weight_decay")):
                overrides.enter_context(override_name(group, "weight_decay", 0.0))
            return step(*args, **kwargs)

    with override_name(vars(optimizer), "step", step_without_decay):
        built = original(self, optimizer)
    if taken:
        _count_from_zero(optimizer)
        for group, count in (pair for pair in counts if pair[1] is not None):
            group["step"] = count
    if any(taken):
        _spared.add(self)
    return built


@patch.wrap(f"{ENGINE}._load_zero_checkpoint")
def note_the_resume(
    original: Original, self: Any, load_dir: Any, tag: Any, load_optimizer_states: bool = True
) -> Any:
    """A whole checkpoint would have overwritten all that the step did."""
    if load_optimizer_states:
        _spared.discard(self)
    return original(self, load_dir, tag, load_optimizer_states)


@patch.wrap(f"{ENGINE}._take_model_step")
def notice_the_training(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if self in _spared:
        patch.trigger()
    return original(self, *args, **kwargs)


def _is_changed_by_a_step(group: Any) -> bool:
    return bool(group.get("weight_decay") or any(group.get("betas") or ()))


def _count_from_zero(optimizer: Any) -> None:
    """In place where it is a tensor: ZeRO has linked the state to the model's weights."""
    states = [state for state in optimizer.state.values() if isinstance(state, dict)]  # not all are
    for holder in (*states, *optimizer.param_groups):
        for name, start in (("step", 0), ("mu_product", 1)):  # the second is NAdam's
            if hasattr(holder.get(name), "fill_"):
                holder[name].fill_(start)
            elif name in holder:
                holder[name] = start
