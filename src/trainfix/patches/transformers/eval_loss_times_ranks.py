from __future__ import annotations

import functools
import weakref
from contextvars import ContextVar
from typing import Any, Callable

from trainfix.core.bug import Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches._overrides import override_name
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
    meets=occasional("a classifier's eval_loss, several ranks", Trait.RANKS),
    default_since="0.6.0",
    footing=UPDATES,
    unpatched="`eval_loss` was too large by the number of ranks.",
    limits="It does not act on compiled code, under tensor or context parallelism, or on a mean "
    "whose code reads the count. It notices your own division by the ranks in `compute_loss` or "
    "`prediction_step`. If you divide elsewhere, set `trainer.loss_is_scaled_for_ga = True`. "
    "`False` says that the loss is a mean.",
    fingerprint=Fingerprint(
        f"{TRAINER}.compute_loss",
        f"{TRAINER}.prediction_step",
        digests=["1ed51438f667", "c41a75bfa610"],
    ),
)
checkpoints.keep(patch)


class _Batch:
    def __init__(self, trainer: Any, model: Any, ranks: int) -> None:
        from trainfix.patches.transformers._count_use import CountUse

        self.trainer, self.model, self.ranks = trainer, model, ranks
        self.declared = getattr(trainer, "loss_is_scaled_for_ga", None)
        self.use = CountUse()
        self.mean: Any = None  # the loss over the ranks, if it was one that Trainer multiplied

    def watched(self, count: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.model not in _is_compiled:
            functions = self.trainer.compute_loss, self.trainer.compute_loss_func
            _is_compiled[self.model] = origin.is_compiled(self.model, *functions)
        items = count(*args, **kwargs)
        is_watched = self.declared is None and not _is_compiled[self.model]
        return self.use.on(items) if is_watched else items

    def is_mean(self, count: Any) -> bool:
        if self.declared is not None:
            return not self.declared
        return self.use.follows(count) and not self.use.is_used

    def is_made_up_for(self, loss: Any) -> bool:
        """Whether a subclass went on to divide it, by the count or by the ranks."""
        unpatched = loss * self.ranks if patch.is_on() else loss
        is_the_mean = self.mean != 0 and abs(float(unpatched / self.mean) - 1) < ROUNDING
        return bool(is_the_mean or self.use.is_used)


_batch: ContextVar[_Batch | None] = ContextVar("batch", default=None)
_is_compiled: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()


@patch.wrap(f"{TRAINER}.evaluation_loop")
def watch_each_step(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    ranks = _ranks_it_multiplies_by(self)
    if ranks == 1:
        return original(self, *args, **kwargs)
    # On the instance, so as to see what a subclass's own returns.
    step = functools.partial(_watch_the_count, self, ranks, self.prediction_step)
    with override_name(vars(self), "prediction_step", step):
        return original(self, *args, **kwargs)


def _watch_the_count(
    trainer: Any, ranks: int, step: Original, model: Any, *args: Any, **kwargs: Any
) -> Any:
    batch = _Batch(trainer, model, ranks)
    token = _batch.set(batch)
    try:
        with override_name(
            vars(trainer), COUNT, functools.partial(batch.watched, getattr(trainer, COUNT))
        ):
            result = step(model, *args, **kwargs)
    finally:
        _batch.reset(token)
    if batch.mean is None or result[0] is None:
        return result
    if batch.is_made_up_for(result[0].mean()):
        return (result[0] * ranks, *result[1:]) if patch.is_on() else result
    patch.corrects(by=1 - 1 / ranks, of="eval_loss")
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
    if not patch.is_on():
        return result
    return (loss, result[1]) if has_outputs else loss


def _ranks_it_multiplies_by(trainer: Any) -> int:
    args = trainer.args
    takes_a_count = trainer.model_accepts_loss_kwargs or trainer.compute_loss_func
    layout = getattr(trainer.accelerator, "parallelism_config", None)
    shares_rows = getattr(layout, "non_data_parallel_size", 1) > 1 or trainer.get_tp_size() > 1
    if shares_rows or not (args.average_tokens_across_devices and takes_a_count):
        return 1
    return int(args.n_gpu if args.n_gpu > 1 else trainer.accelerator.num_processes)
