from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers import _weighing
from trainfix.patches.transformers._library import NEWEST

patch = Patch(
    "transformers-accumulation-undivided",
    summary="Trainer does not divide a model's mean loss by the accumulation steps",
    symptoms=[SILENT],
    cause="Trainer takes a model with keyword arguments to divide by `num_items_in_batch`. Many "
    "heads drop it, and label smoothing long did. Before 4.48 no mean was divided at all, and "
    "until 4.55 an epoch's short last window was divided as a full one.",
    fix="Gives a loss that is seen to be a mean an even share of its step, on every rank.",
    affects=releases("transformers", since="4.46", open_through=NEWEST),
    unpatched="gradients were too large by a factor of the accumulation steps or of the ranks, or "
    "too small at an epoch's last step. That scales SGD's learning rate, and with Adam it moves "
    "the point where clipping starts.",
    needs=_weighing.NEEDS,
    limits="A model that is given the count and drops it is corrected only if its loss ends in one "
    "of PyTorch's means. It is not under `torch.compile` or `DataParallel`, nor for a sum over a "
    "count of its own: set `trainer.model_accepts_loss_kwargs = False` there. A mean of your own "
    "that ignores a count which it is given is left to `transformers-custom-loss-not-divided`. "
    "A run that replaces `accelerator.backward`, or calls it in `compute_loss`, is left alone.",
    fingerprint=Fingerprint(
        _weighing.STEP, digests=["21e0cad93f71", "a3c473ec8a14", "d19227e9b139"]
    ),
)


@_weighing.rule(patch, _weighing.AMONG_STEPS)
def divide_a_mean(micro: Any) -> None:
    if micro.is_averaged or micro.is_declared_a_share:
        return
    is_a_mean = _is_the_models_mean if micro.is_the_models else _is_a_mean_by_right
    if is_a_mean(micro) and micro.average():
        patch.trigger()


def _is_a_mean_by_right(micro: Any) -> bool:
    """A user's mean is as Trainer wants it where there is no count, or where Trainer divides."""
    from trainfix.patches.transformers import _means

    if micro.run.is_of_old_signature or micro.names_the_steps:
        return False
    is_expected = micro.count is None or micro.was_divided_by_trainer
    return is_expected and _means.is_surely_a_mean(micro.summands) and micro.divisor_by_hand() == 1


def _is_the_models_mean(micro: Any) -> bool:
    from trainfix.patches.transformers import _means

    if micro.smoothed_shifted is not None:
        return True
    # A subclass has other ways to hand the model a count.
    is_stock = getattr(micro.run.compute_loss, "__module__", "") == "transformers.trainer"
    has_no_count = not micro.was_given_the_count and (is_stock or micro.was_divided_by_trainer)
    if not (has_no_count or _means.is_surely_a_mean(micro.summands)):
        return False
    return micro.divisor_by_hand() == 1 and not _means.is_a_plain_sum(micro.summands)
