from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import FindingKind, Trait, occasional
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.errors import warn
from trainfix.patches.deepspeed._half import borrows_fp16_optimizer
from trainfix.patches.deepspeed._targets import ENGINE, FUSED_HALF_OPTIMIZER, HALF_OPTIMIZER

patch = Patch(
    "deepspeed-zero0-bf16-resume",
    summary="bf16 without ZeRO resumes from the initial weights, not from the checkpoint's",
    symptoms=[SILENT, CRASH],
    cause="The optimizer's state is left to ZeRO's files, which this optimizer does not write. Its "
    "master weights stay as they were built, and the first step copies them over the loaded ones. "
    "ZeRO-1 with float32 accumulation uses the same optimizer on these releases.",
    fix="Saves the state where later releases do, and loads it.",
    affects=releases("deepspeed", since="0.17.6", fixed="0.18.5"),
    meets=occasional(
        "a resume in bf16 without ZeRO",
        Trait.ZERO0 | Trait.ZERO1,
        Trait.BF16,
        Trait.ZERO0 | Trait.FP32_SUM,
    ),
    shows_as=[FindingKind.WORKING_COPY],
    default_since="0.1.0",
    errors=["object has no attribute 'dp_process_group'"],
    unpatched="the first step after a resume went back to the model's initial weights.",
    limits="A checkpoint written without the patch has no optimizer state. Its weights are "
    "resumed, with a warning, and the optimizer starts afresh. So does that of a mixture of "
    "experts, whose state is in files that the patch does not read.",
    needs=["deepspeed-zero0-bf16"],
    fingerprint=Fingerprint(f"{ENGINE}._save_checkpoint", digests=["3f43adea5266"]),
)

_rescued: weakref.WeakSet[Any] = weakref.WeakSet()  # optimizers whose step would undo a load


@patch.wrap(f"{ENGINE}._save_checkpoint")
def save_the_optimizer(
    original: Original, self: Any, save_dir: Any, tag: Any, client_state: Any = (), **kwargs: Any
) -> Any:
    state = dict(client_state)
    if borrows_fp16_optimizer(self):
        state.setdefault("optimizer", self.optimizer.state_dict())
    return original(self, save_dir, tag, state, **kwargs)


@patch.wrap(f"{ENGINE}._load_checkpoint")
def load_the_optimizer(
    original: Original, self: Any, load_dir: Any, tag: Any, **options: Any
) -> Any:
    if not borrows_fp16_optimizer(self) or options.get("load_module_only"):
        return original(self, load_dir, tag, **options)
    # An optimizer state that it was not asked to load is handed back to the caller.
    path, rest = original(self, load_dir, tag, **{**options, "load_optimizer_states": False})
    if path is None:
        return path, rest
    patch.trigger(changed_result=False)
    if _masters_are_stale(self.optimizer):
        _rescued.add(self.optimizer)
        self.optimizer.refresh_fp32_params()
    if options.get("load_optimizer_states", True):
        state = rest.pop("optimizer", None)
        if state is None:
            warn(f"{path} holds no optimizer state, so only its weights are resumed")
        else:
            self.optimizer.load_state_dict(state)
    return path, rest


@patch.wrap(f"{ENGINE}._load_zero_checkpoint")
def read_no_zero_files(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    return True if borrows_fp16_optimizer(self) else original(self, *args, **kwargs)


@patch.wrap(f"{FUSED_HALF_OPTIMIZER}.step")
@patch.wrap(f"{HALF_OPTIMIZER}.step")
def notice_the_training(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """A run that only evaluates what it loaded was right."""
    if self in _rescued:
        patch.trigger()
    return original(self, *args, **kwargs)


def _masters_are_stale(optimizer: Any) -> bool:
    """They are not, in an engine that loads what it has just saved."""
    if hasattr(optimizer, "fp32_groups_flat"):
        masters, weights = optimizer.fp32_groups_flat, optimizer.fp16_groups_flat
    else:
        masters = [master for group in optimizer.fp32_groups for master in group]
        weights = [weight for group in optimizer.fp16_groups for weight in group]
    return not all(master.to(weight).equal(weight) for master, weight in zip(masters, weights))


def _refresh(optimizer: Any) -> None:
    optimizer.refresh_fp32_params()


# The engine calls this when it is asked for the weights alone.
patch.add(f"{HALF_OPTIMIZER}._restore_from_bit16_weights", _refresh)
patch.add(f"{FUSED_HALF_OPTIMIZER}._restore_from_bit16_weights", _refresh)
