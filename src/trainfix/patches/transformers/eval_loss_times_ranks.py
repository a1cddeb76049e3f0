from __future__ import annotations

import functools
import weakref
from contextvars import ContextVar
from typing import Any, Callable

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._lending import lent
from trainfix.patches.transformers._library import NEWEST
from trainfix.patches.transformers._step import origin

TRAINER = "transformers.trainer:Trainer"
COUNT = "_get_num_items_in_batch"
ROUNDING = 0.01  # of bfloat16

patch = Patch(
    "transformers-eval-loss-times-ranks",
    summary="On several ranks, a classifier's `eval_loss` is too large by their number",
    symptoms=[SILENT],
    cause="Trainer multiplies the loss by the ranks, on the premise that it was divided by the "
    "labels of all of them. Most classifiers, and many a `compute_loss_func`, return a mean.",
    fix="Undoes that for a loss that is seen to make no use of `num_items_in_batch`.",
    affects=releases("transformers", since="4.57", open_through=NEWEST),
    unpatched="`eval_loss` was too large by the number of ranks.",
    limits="Compiled code, ranks that share rows, and a mean whose code reads the count are left "
    "alone. `trainer.loss_is_scaled_for_ga = False` says that the loss is a mean, and `True` that "
    "your code divides it among the ranks itself.",
    fingerprint=Fingerprint(f"{TRAINER}.compute_loss", f"{TRAINER}.prediction_step", digests=[]),
)


class _Batch:
    def __init__(self, trainer: Any, model: Any, ranks: int) -> None:
        from trainfix.patches.transformers._count_use import CountUse

        self.trainer, self.model, self.ranks = trainer, model, ranks
        self.declared = getattr(trainer, "loss_is_scaled_for_ga", None)
        self.use = CountUse()
        self.mean: Any = None  # the loss, once it is divided

    def watched(self, count: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.model not in _is_compiled:
            functions = self.trainer.compute_loss, self.trainer.compute_loss_func
            _is_compiled[self.model] = origin.is_compiled(self.model, *functions)
        items = count(*args, **kwargs)
        return items if _is_compiled[self.model] else self.use.on(items)

    def is_mean(self, count: Any) -> bool:
        if self.declared is not None:
            return not self.declared
        return self.use.follows(count) and not self.use.is_used


_batch: ContextVar[_Batch | None] = ContextVar("batch", default=None)
_is_compiled: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()


@patch.wrap(f"{TRAINER}.prediction_step")
def watch_the_count(original: Original, self: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    ranks = _ranks_it_multiplies_by(self)
    if ranks == 1:
        return original(self, model, *args, **kwargs)
    batch = _Batch(self, model, ranks)
    token = _batch.set(batch)
    try:
        with lent(vars(self), COUNT, functools.partial(batch.watched, getattr(self, COUNT))):
            result = original(self, model, *args, **kwargs)
    finally:
        _batch.reset(token)
    loss, *rest = result
    if batch.mean is None:
        return result
    # A subclass's `compute_loss` may have gone on to divide it, by the count or by the ranks.
    is_divided_again = batch.mean != 0 and abs(float(loss * ranks / batch.mean) - 1) < ROUNDING
    if is_divided_again or (batch.declared is None and batch.use.is_used):
        return (loss * ranks, *rest)
    patch.trigger(by=1 - 1 / ranks, of="eval_loss")
    return result


@patch.wrap(f"{TRAINER}.compute_loss")
def divide_a_mean(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    result, batch = original(self, *args, **kwargs), _batch.get()
    count = args[3] if len(args) > 3 else kwargs.get("num_items_in_batch")
    if batch is None or batch.trainer is not self or count is None or not batch.is_mean(count):
        return result
    has_outputs = isinstance(result, tuple)
    loss = (result[0] if has_outputs else result) / batch.ranks
    batch.mean = loss.detach().mean()
    return (loss, result[1]) if has_outputs else loss


def _ranks_it_multiplies_by(trainer: Any) -> int:
    args = trainer.args
    takes_a_count = trainer.model_accepts_loss_kwargs or trainer.compute_loss_func
    layout = getattr(trainer.accelerator, "parallelism_config", None)
    shares_rows = getattr(layout, "non_data_parallel_size", 1) > 1 or trainer.get_tp_size() > 1
    if shares_rows or not (args.average_tokens_across_devices and takes_a_count):
        return 1
    return int(args.n_gpu if args.n_gpu > 1 else trainer.accelerator.num_processes)
