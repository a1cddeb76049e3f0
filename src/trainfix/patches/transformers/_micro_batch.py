"""One micro-batch's loss at the moment of its backward, and the weight that it is about to get."""

from __future__ import annotations

import math
from typing import Any

import torch

from trainfix.patches.transformers import _labels, _means, _own_loss
from trainfix.patches.transformers._run import Run, engine_of
from trainfix.patches.transformers._windows import usual_steps


class MicroBatch:
    def __init__(self, run: Run, inputs: Any, count: Any, step: Any = None) -> None:
        """step: the user's own `training_step`, where that calls the backward."""
        self.run, self.trainer, self.count, self._step = run, run.trainer, count, step
        self.labels = _labels.labels_of(inputs)
        self.window = run.window if run.window is not None and run.window.enter(inputs) else None
        self.steps = self.window.steps if self.window else usual_steps(run.trainer)
        self.loss_func = getattr(run.trainer, "compute_loss_func", None)
        self.smoother = run.trainer.label_smoother
        # Filled in as the loss is computed.
        self.computed: Any = None  # the graph's edge at what `compute_loss` returned
        self.trainers_own: Any = None  # and its node at what Trainer's own method did
        self.by_ranks: Any = None
        self.was_given_the_count = False
        self.is_only_a_part = False  # `compute_loss` has sent another part backward itself
        self.smoothed_shifted: bool | None = None  # set if Trainer's label smoother took a mean
        # And at its backward.
        self.summands: list[_means.Summand] = []
        self.weight = self._by_trainer = math.nan
        self._loss = self._logged = None
        self._factors: list[Any] = []
        self._token_factors: list[Any] = []

    def note(self, loss: Any) -> Any:
        """Returns the loss to go on with: a cached one is a leaf, which has no node to follow."""
        if self.run.is_of_old_signature and torch.is_tensor(loss) and loss.is_leaf:
            loss = loss.clone()
        if getattr(loss, "grad_fn", None) is not None:
            self.computed = loss.grad_fn, loss.output_nr
        return loss

    def correct(self, loss: Any, options: dict[str, Any]) -> None:
        """Scale its gradient, and leave the graph as it is, for other patches to read."""
        self.is_only_a_part |= self.computed is None
        if self.computed is None or getattr(loss, "grad_fn", None) is None:
            return
        self._loss, self.summands = loss, _means.summands_of(self.computed, self.by_ranks)
        self._by_trainer = self._weight_from_trainer(loss.grad_fn)
        self.weight = self._by_trainer * self._weight_from_backward(options) * self._ranks()
        if self.is_only_a_part:  # the parts must keep their proportions
            self.weight = math.nan
        for _, rule in sorted(self.run.rules, key=lambda one: one[0]):
            rule(self)
        factors = [*self._factors, *self._token_factors]
        if factors:
            loss.register_hook(lambda gradient: _times(gradient, factors))

    def as_logged(self, returned: Any) -> Any:
        logged = _times(returned if self._logged is None else self._logged, self._token_factors)
        for factor in self._token_factors:  # a mean over no label is NaN
            logged = logged.masked_fill(factor.to(logged.device) == 0, 0)
        return logged

    @property
    def is_the_models(self) -> bool:
        """Whether no code of the user's stands between the model, or the smoother, and the loss."""
        return self.loss_func is None and self.computed[0] is self.trainers_own

    @property
    def is_declared_a_share(self) -> bool:
        """TRL says so with a text in the place of a `compute_loss_func`."""
        has_text = self.loss_func is not None and not callable(self.loss_func)
        return has_text or bool(getattr(self.trainer, "loss_is_scaled_for_ga", None))

    @property
    def is_averaged(self) -> bool:
        return math.isclose(self.weight * self.steps, 1)

    @property
    def is_reweighed(self) -> bool:
        return bool(self._factors)

    @property
    def was_divided_by_trainer(self) -> bool:
        return self._by_trainer < 1

    @property
    def names_the_steps(self) -> bool:
        """Whether the user's code for the loss so much as mentions the accumulation steps."""
        code = filter(None, (self.loss_func, self.run.compute_loss, self._step))
        return any(self.run.once(_own_loss.names_the_steps, one) for one in code)

    def divisor_by_hand(self) -> int | None:
        """The accumulation steps, if the loss is divided by them already; else 1. None in doubt."""
        is_named = self.names_the_steps
        for steps in {self.trainer.args.gradient_accumulation_steps, self.steps} - {1}:
            over = [one.has_factor(1 / steps, as_a_mean=not is_named) for one in self.summands]
            if any(over) and is_named:
                return int(steps) if all(over) else None
            if all(over) and len(over) != steps:  # else they are being averaged
                return None
        return None if is_named and any(one.may_hide_a_factor for one in self.summands) else 1

    def average(self, divided_by: int = 1) -> bool:
        """Give a mean its even share of the step. Returns whether it had another."""
        wanted = divided_by / self.steps
        if math.isnan(self.weight) or math.isclose(self.weight, wanted):
            return False
        self._factors.append(wanted / self.weight)
        loss: Any = self._loss
        self._logged = loss.detach() * (wanted / self._by_trainer / self._ranks())
        self.weight = wanted
        return True

    def undo_accelerates_division(self) -> None:
        steps = self.trainer.accelerator.gradient_accumulation_steps
        self._factors.append(steps)
        self.weight *= steps

    def scale(self, factor: Any) -> None:
        self._token_factors.append(factor)

    def scored(self) -> _labels.Scored | None:
        """For a mean over the batch's labels that gets an even share of the step."""
        if self.labels is None or not self.is_averaged or self.run.splits_rows:
            return None
        # If labels are edited on their way, those of the later micro-batches cannot be counted yet.
        if self.window is not None and not self.window.was_fetched_with(self.labels):
            self.run.edits_labels = True
        if self.run.edits_labels:
            return None
        if self.is_the_models and self.smoothed_shifted is not None:
            return _labels.all_of(self.labels, self.smoothed_shifted)
        mean = _means.main_mean(self.summands)
        if mean is None or not (self.is_the_models or len(self.summands) == 1):
            return None
        scored = _labels.scored_by(mean, self.labels)
        if scored is None:
            return None
        # A loss that has once picked among the labels matches their count only by chance.
        self.run.scores_every_label = scored.are_the_labels & self.run.scores_every_label
        return scored._replace(are_the_labels=self.run.scores_every_label)

    def counts_of_window(self, at_any_cost: bool = False) -> Any:
        if self.window is None or self.labels is None:
            return None
        if "labels" not in self.window.totals:
            of_tokens = self.labels.dim() > 1 and self.labels.dtype == torch.long
            batches = self.window.all_batches(of_tokens, at_any_cost)
            self.window.totals["labels"] = batches and _labels.counts_of(batches)
        return self.window.totals["labels"]

    def _weight_from_trainer(self, node: Any) -> float:
        steps, weight = self.trainer.args.gradient_accumulation_steps, 1.0
        weights = {"Div": 1 / usual_steps(self.trainer), "Mul": steps, "Mea": 1}
        while node is not self.computed[0]:
            if _means.kind_of(node)[:3] not in weights:
                return math.nan
            weight, node = weight * weights[_means.kind_of(node)[:3]], node.next_functions[0][0]
        return weight

    def _weight_from_backward(self, options: dict[str, Any]) -> float:
        engine = engine_of(self.trainer)
        if engine is None:
            return float(1 / self.trainer.accelerator.gradient_accumulation_steps)
        divides = getattr(engine, "scale_wrt_gas", None)
        if divides is None:
            divides = options.get("scale_wrt_gas")
        if divides is None:  # transformers-deepspeed-loss-scale then spares what is divided
            if not (self._step or self.was_divided_by_trainer) and self.divisor_by_hand() != 1:
                return math.nan
            divides = not self.was_divided_by_trainer
        return 1 / engine.gradient_accumulation_steps() if divides else 1.0

    def _ranks(self) -> float:
        """Trainer makes up for the ranks' averaging, on the premise that their count was used."""
        each = {one.is_times_ranks for one in self.summands}
        ranks = self.trainer.accelerator.num_processes
        if True not in each:
            return 1
        return math.nan if self.run.splits_rows or (False in each and ranks > 1) else int(ranks)


def _times(tensor: Any, factors: list[Any]) -> Any:
    for factor in factors:
        on_device = factor.to(tensor.device) if torch.is_tensor(factor) else factor
        tensor = (tensor * on_device).to(tensor.dtype)
    return tensor
