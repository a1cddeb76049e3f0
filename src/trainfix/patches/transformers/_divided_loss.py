"""Tell whether one micro-batch's loss is already its share of the whole step's.

Any part of it may be the user's code, so the answer rests on evidence, and says if that is weak.
"""

from __future__ import annotations

import math
import weakref
from typing import Any, Callable, Sequence

from trainfix.patches.transformers import _own_loss
from trainfix.patches.transformers._loss_terms import Term, among, depends_on, terms_of
from trainfix.patches.transformers._own_loss import Verdict
from trainfix.patches.transformers._watched_count import watched

# For each Trainer, the id of its compute_loss_func and what the counts said of it. They are read
# once: that waits for the device, and every micro-batch has to be treated alike.
_by_counts: weakref.WeakKeyDictionary[Any, tuple[int, Verdict]] = weakref.WeakKeyDictionary()


class Evidence:
    def __init__(
        self, trainer: Any, inputs: Any, count: Any, counted_losses: Sequence[Any]
    ) -> None:
        """`counted_losses` gains each loss that transformers itself divides by `count`."""
        self._trainer, self._count, self._counted_losses = trainer, count, counted_losses
        self._labels = inputs.get("labels") if hasattr(inputs, "get") else None
        self._steps = trainer.args.gradient_accumulation_steps
        self._compute_loss, self._loss_func = trainer.compute_loss, trainer.compute_loss_func
        self._computed: Any = None
        self._loss_func_used_the_count = False

    def watchers(self) -> dict[str, Callable[..., Any]]:
        """What stands for these attributes of the Trainer during the micro-batch."""
        own_loss = {} if self._loss_func is None else {"compute_loss_func": self._call_loss_func}
        return {"compute_loss": self._remember_loss, **own_loss}

    def verdict_on(self, loss: Any) -> Verdict:
        if loss.grad_fn is None or loss.numel() != 1:
            return Verdict(False)
        terms = self._terms_of(loss)
        if self._divided_by_trainer(loss):
            return self._unless_undone(all(self._has_steps(term.multipliers) for term in terms))
        if self._is_the_smoothers_mean():
            return Verdict(False)
        if depends_on(loss, self._counted_losses):
            # Beside the model's own sum, a mean may have any weight.
            sums = [term for term in terms if not term.is_mean] or terms
            return self._unless_undone(any(self._has_steps(term.multipliers) for term in sums))
        if any(map(self._is_over_the_count, terms)):
            return Verdict(True)
        if self._loss_func is not None and self._count is not None:
            return self._verdict_on_loss_func(loss, terms)
        by_steps = _own_loss.by_the_steps(terms, self._steps, self._loss_func or self._compute_loss)
        if by_steps is not None:
            return by_steps if by_steps.sure else Verdict(False, sure=False)
        # transformers divided a loss with no graph: a chunk of this one, or a teacher's.
        unseen = any(one.grad_fn is None for one in self._counted_losses)
        return Verdict(False, sure=not unseen or all(term.is_mean for term in terms))

    def _unless_undone(self, times_the_steps: bool) -> Verdict:
        """For a loss that was divided. A weight may just happen to equal the steps."""
        if not times_the_steps:
            return Verdict(True)
        return Verdict(False, _own_loss.names_the_steps(self._loss_func or self._compute_loss))

    def _verdict_on_loss_func(self, loss: Any, terms: Sequence[Term]) -> Verdict:
        scaled = [term for term in terms if not term.is_plain_mean]
        if all(map(self._undoes_the_steps, scaled)):
            means = all(term.is_mean for term in scaled)
            return Verdict(False) if means else self._unless_undone(True)
        judged, verdict = _by_counts.get(self._trainer, (None, Verdict(False)))
        if judged == id(self._loss_func):
            return verdict
        counts = _own_loss.counts_of(self._labels, self._count, self._steps)
        if counts is not None and not counts.of_micro_batch[0]:
            return Verdict(self._loss_func_used_the_count)  # nothing is scored: wait for the next
        verdict = self._judge(self._terms_of(loss, from_device=True), counts)
        _by_counts[self._trainer] = id(self._loss_func), verdict
        return verdict

    def _judge(self, terms: Sequence[Term], counts: _own_loss.Counts | None) -> Verdict:
        used = self._loss_func_used_the_count
        by_steps = None if used else _own_loss.by_the_steps(terms, self._steps, self._loss_func)
        if by_steps is not None:
            return by_steps
        average = float(self._count) / self._steps  # the count of an average micro-batch
        if all(len(term.divisors) == 1 and among(average, term.divisors) for term in terms):
            return Verdict(False)
        return _own_loss.by_a_count(terms, counts, used)

    def _terms_of(self, loss: Any, from_device: bool = False) -> list[Term]:
        return [self._without_rank_count(one) for one in terms_of(loss, self._count, from_device)]

    def _remember_loss(self, *args: Any, **kwargs: Any) -> Any:
        self._computed = self._compute_loss(*args, **kwargs)
        return self._computed

    def _call_loss_func(self, *args: Any, **kwargs: Any) -> Any:
        def note_use() -> None:
            self._loss_func_used_the_count = True

        if "num_items_in_batch" in kwargs:
            kwargs["num_items_in_batch"] = watched(kwargs["num_items_in_batch"], note_use)
        return self._loss_func(*args, **kwargs)

    def _divided_by_trainer(self, loss: Any) -> bool:
        """From 4.48 it does so to the loss of a model that takes no count."""
        node = loss.grad_fn
        source = getattr(self._computed, "grad_fn", None)
        return type(node).__name__.startswith("DivB") and node.next_functions[0][0] is source

    def _is_the_smoothers_mean(self) -> bool:
        """In a window of one micro-batch, what it divides by equals the count."""
        is_stock = getattr(self._compute_loss, "__module__", "") == "transformers.trainer"
        smoother = type(self._trainer.label_smoother).__module__ == "transformers.trainer_pt_utils"
        return is_stock and smoother and self._loss_func is None and self._labels is not None

    def _is_over_the_count(self, term: Term) -> bool:
        """For a mean, a constant that happens to equal the count is no evidence."""
        if self._count is None or term.is_mean or self._has_steps(term.multipliers):
            return False
        if all(map(math.isnan, term.divisors)):
            return False  # without reading the count from its device
        count = float(self._count)
        return count != self._steps and among(count, term.divisors)

    def _undoes_the_steps(self, term: Term) -> bool:
        """In `mean * rows / count`, the rows may be as many as the steps."""
        spare = not term.is_mean or len(term.multipliers) > len(term.divisors)
        return spare and self._has_steps(term.multipliers)

    def _has_steps(self, numbers: Sequence[float]) -> bool:
        """As a multiplier, it is the user's own way of undoing the second division."""
        return among(self._steps, numbers)

    def _without_rank_count(self, term: Term) -> Term:
        """Trainer multiplies by the number of ranks when the count is of all their tokens."""
        trainer, multipliers = self._trainer, list(term.multipliers)
        ranks = trainer.accelerator.num_processes
        across = trainer.args.average_tokens_across_devices
        if across and trainer.model_accepts_loss_kwargs and ranks in multipliers:
            multipliers.remove(ranks)
        return term._replace(multipliers=tuple(multipliers))
