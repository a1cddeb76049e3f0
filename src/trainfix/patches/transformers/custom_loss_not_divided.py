from __future__ import annotations

import dis
import functools
import inspect
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers import _weighing
from trainfix.patches.transformers._library import NEWEST

patch = Patch(
    "transformers-custom-loss-not-divided",
    summary="Trainer does not divide a mean loss of your own by the accumulation steps",
    symptoms=[SILENT],
    cause="By design, Trainer takes a `compute_loss` or a `compute_loss_func` to divide by "
    "`num_items_in_batch`. Most return the mean over one micro-batch.",
    fix="Gives an even share of the step to a loss that is seen to be a mean, or whose function "
    "never reads the count.",
    affects=releases("transformers", since="4.46", open_through=NEWEST),
    default=False,
    unpatched="gradients were too large by a factor of the accumulation steps, or of the ranks.",
    needs=["transformers-mean-of-means", *_weighing.NEEDS],
    limits="A loss that is divided by a number equal to the accumulation steps is left alone. A "
    "function that ignores `num_items_in_batch` and divides by a count of the whole step that it "
    "keeps itself would be divided twice: leave this patch off for one.",
    fingerprint=Fingerprint(_weighing.STEP, digests=["21e0cad93f71", "a3c473ec8a14"]),
)


@_weighing.rule(patch, _weighing.AMONG_STEPS)
def divide_a_mean(micro: Any) -> None:
    from trainfix.patches.transformers import _means

    if micro.is_the_models or micro.is_averaged or micro.run.is_of_old_signature:
        return
    if micro.is_declared_a_share or _means.is_a_plain_sum(micro.summands):
        return
    function = micro.loss_func or micro.run.compute_loss
    is_a_mean = _means.is_surely_a_mean(micro.summands) or _ignores_the_count(function)
    if is_a_mean and micro.divisor_by_hand() == 1 and micro.average():
        patch.trigger()


def _ignores_the_count(function: Any) -> bool:
    """Only for a bare function: a decorator may use what the function within does not."""
    return inspect.isroutine(function) and _never_reads(getattr(function, "__code__", None))


@functools.lru_cache(maxsize=16)
def _never_reads(code: Any) -> bool:
    if code is None or {"locals", "vars"} & set(code.co_names):
        return False
    arguments = inspect.getargs(code)
    holder = _weighing.COUNT if _weighing.COUNT in arguments.args else arguments.varkw
    if holder is None or holder in code.co_cellvars:
        return False
    # Newer Pythons load two variables in one instruction.
    touched = [one.argval for one in dis.get_instructions(code) if "FAST" in one.opname]
    return not any(holder in (one if isinstance(one, tuple) else [one]) for one in touched)
