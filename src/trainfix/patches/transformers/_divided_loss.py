"""Tell whether one micro-batch's loss is already its share of the whole step's.

Any part of it may be the user's code, so the answer is yes only on evidence.
"""

from __future__ import annotations

import inspect
import math
from typing import Any, Callable, Sequence

from trainfix.patches.transformers._loss_terms import Term, depends_on, terms_of
from trainfix.patches.transformers._watched_count import watched


class Evidence:
    def __init__(self, trainer: Any, count: Any, counted_losses: Sequence[Any]) -> None:
        """`counted_losses` gains each loss that transformers itself divides by `count`."""
        self._trainer, self._count, self._counted_losses = trainer, count, counted_losses
        self._steps = trainer.args.gradient_accumulation_steps
        self._compute_loss, self._loss_func = trainer.compute_loss, trainer.compute_loss_func
        self._computed: Any = None
        self._loss_func_used_the_count = False

    def watchers(self) -> dict[str, Callable[..., Any]]:
        """What stands for these attributes of the Trainer during the micro-batch."""
        own_loss = {} if self._loss_func is None else {"compute_loss_func": self._call_loss_func}
        return {"compute_loss": self._remember_loss, **own_loss}

    def shows_divided(self, loss: Any) -> bool:
        if loss.grad_fn is None or loss.numel() != 1:
            return False
        terms = [self._without_rank_count(term) for term in terms_of(loss, self._count)]
        if self._divided_by_trainer(loss):
            return not all(self._has_steps(term.multipliers) for term in terms)
        if depends_on(loss, self._counted_losses):
            return not any(self._has_steps(term.multipliers) for term in terms)
        return any(map(self._is_share_of_count, terms)) or self._divided_by_hand(terms)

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

    def _is_share_of_count(self, term: Term) -> bool:
        if self._count is None or (term.is_mean and not term.multipliers and not term.divisors):
            return False
        if term.is_mean:  # a constant that happens to equal the count is no evidence
            return self._loss_func_used_the_count
        if not term.divisors or self._has_steps(term.multipliers):
            return self._loss_func_used_the_count and not self._has_steps(term.multipliers)
        if not self._loss_func_used_the_count and all(map(math.isnan, term.divisors)):
            return False  # without reading the count from its device
        count = float(self._count)
        if self._loss_func_used_the_count:  # unless it is the count of an average micro-batch
            return len(term.divisors) > 1 or not _among(count / self._steps, term.divisors)
        return count != self._steps and _among(count, term.divisors)

    def _divided_by_hand(self, terms: Sequence[Term]) -> bool:
        """Means, divided by the steps. As many means as steps may just be being averaged."""
        code = getattr(inspect.unwrap(self._compute_loss), "__code__", None)
        names_the_steps = "gradient_accumulation_steps" in getattr(code, "co_names", ())
        if not names_the_steps and (self._loss_func is None or len(terms) == self._steps):
            return False
        return all(
            self._has_steps(term.divisors[:1]) and (term.is_mean or len(term.divisors) > 1)
            for term in terms
        )

    def _has_steps(self, numbers: Sequence[float]) -> bool:
        """As a multiplier, it is the user's own way of undoing the second division."""
        return _among(self._steps, numbers)

    def _without_rank_count(self, term: Term) -> Term:
        """Trainer multiplies by the number of ranks when the count is of all their tokens."""
        trainer, multipliers = self._trainer, list(term.multipliers)
        ranks = trainer.accelerator.num_processes
        across = trainer.args.average_tokens_across_devices
        if across and trainer.model_accepts_loss_kwargs and ranks in multipliers:
            multipliers.remove(ranks)
        return term._replace(multipliers=tuple(multipliers))


def _among(number: float, numbers: Sequence[float]) -> bool:
    return any(math.isclose(number, one, rel_tol=1e-6) for one in numbers)
