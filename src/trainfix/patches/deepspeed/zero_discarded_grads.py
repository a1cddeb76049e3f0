from __future__ import annotations

from typing import Any, Iterable

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.deepspeed import _sums
from trainfix.patches.deepspeed._accounts import POST_HOOK_CAME, SEES_TENSOR_BACKWARD, Accounts
from trainfix.patches.deepspeed._ledger import DISCARDS, Account
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._targets import ENGINE
from trainfix.patches.deepspeed._zero import sums_apart

patch = Patch(
    "deepspeed-zero-discarded-grads",
    summary="ZeRO steps with gradients that `zero_grad()` threw away",
    symptoms=[SILENT],
    cause="`zero_grad()` clears each weight's `.grad`, but ZeRO has moved the gradients to buffers "
    "of its own by then. A batch that the loop drops, for a NaN or a spike, is trained on.",
    fix="Clears those buffers too.",
    affects=releases("deepspeed", since="0.3.1", open_through=NEWEST, untested_since="0.2.0"),
    meets=rare("ZeRO, zero_grad() to drop a batch", Trait.ZERO),
    default_since="0.6.0",
    unpatched="ZeRO stepped with gradients that `zero_grad()` had thrown away.",
    limits=f"{DISCARDS} Pipelines, ZenFlow and an optimizer on NVMe are left alone.",
    fingerprint=Fingerprint(f"{ENGINE}.zero_grad", digests=["a05eb9bda4be"]),
)
# These decide only whether the patch triggers.
LOSES_RUNNING_SUMS = releases("deepspeed", since=Edge("0.17.6"), fixed=POST_HOOK_CAME)
OFFLOAD_SUMS_UNASKED = releases("deepspeed", since=Edge("0.19.0"))
SKIPS_ANY_NAN = releases("deepspeed", fixed=Edge("0.10.1")) | releases(
    "deepspeed", since=Edge("0.19.8")
)
patch.asks(LOSES_RUNNING_SUMS, OFFLOAD_SUMS_UNASKED, SKIPS_ANY_NAN)


STEPPED, SUMMED = "stepped", "summed"  # what upstream would do with the gradients that are dropped


class UpstreamSums(Account):
    rescues = False

    def __init__(self, optimizer: Any) -> None:
        super().__init__(optimizer)
        self.spares_sum = False  # upstream would add a further pass to what was dropped

    def held(self, optimizer: Any) -> Iterable[Any]:
        return _sums.of_this_step(optimizer)

    def drop_now(self, optimizer: Any) -> None:
        self.retract(SUMMED)
        checks = getattr(optimizer, "check_grad_overflow", False)
        if not checks and not SKIPS_ANY_NAN.covers_installed():  # else upstream skips the step
            self.correct(patch, STEPPED)
        self.drop(optimizer, everything=True)

    def drop(self, optimizer: Any, everything: bool) -> None:
        if not patch.triggered and _adds_upstream(optimizer):
            self.spares_sum |= any(total.bool().any() for total in _sums.running(optimizer))
        _sums.clear(optimizer)

    def begin_pass(self) -> None:
        self.retract(STEPPED)
        if self.spares_sum:
            self.correct(patch, SUMMED)

    def note_emptied(self) -> None:
        self.end_window()

    def end_window(self) -> None:
        self.spares_sum = False
        super().end_window()


accounts = Accounts(UpstreamSums)
accounts.follow(patch)


@patch.wrap(f"{ENGINE}.backward")
@patch.wrap(f"{ENGINE}._backward_prologue", when=SEES_TENSOR_BACKWARD)
def open_the_account(original: Original, self: Any, *args: object, **kwargs: object) -> object:
    if _sums.keeps_sums(self.optimizer) and not accounts.get(self.optimizer) and _is_covered(self):
        accounts.open(self.optimizer)
    return original(self, *args, **kwargs)


def _is_covered(engine: Any) -> bool:
    is_pipeline = hasattr(type(engine), "train_batch")
    flags = ("zenflow", "swap_optimizer")
    return not is_pipeline and not any(getattr(engine.optimizer, flag, False) for flag in flags)


def _adds_upstream(optimizer: Any) -> bool:
    """Whether, without trainfix, the next pass would be added to the running sums."""
    is_zero_1 = not getattr(optimizer, "partition_gradients", True)
    if not getattr(optimizer, "cpu_offload", False):
        is_zero_2 = hasattr(optimizer, "all_grad_tensors") and not is_zero_1
        return not (is_zero_2 and LOSES_RUNNING_SUMS.covers_installed())
    if is_zero_1 and not optimizer.norm_for_param_grads:  # the host has only an earlier step's
        return sums_apart(optimizer)
    return optimizer.gradient_accumulation_steps > 1 or OFFLOAD_SUMS_UNASKED.covers_installed()
