"""One optimizer step: watch its micro-batches, and give all of them one factor."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable

import torch

from trainfix.patches._overrides import override_name
from trainfix.patches.transformers._step import decision, gradients, loss_kind, origin, plan, tokens
from trainfix.patches.transformers._step.decision import Observation
from trainfix.patches.transformers._step.loss_log import LossLog, times
from trainfix.patches.transformers._step.micro_batch import Backward, MicroBatch
from trainfix.patches.transformers._step.plan import Correction, Given, Kind, Ratio, Verdict, doubt
from trainfix.patches.transformers._step.run import COUNT, Run, Window
from trainfix.patches.transformers._step.watch import plain

_EDITED = doubt("your `training_step` changes the gradients after the backward")
_UNSEEN = doubt("no call of `accelerator.backward` is seen")
_REPLACED = doubt("your code has replaced the backward")


def take(
    run: Run,
    window: Window | None,
    steps: int,
    training_step: Callable[..., Any],
    model: Any,
    inputs: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Call the outermost `training_step` on one micro-batch."""
    if run.step is None or run.step.number != run.trainer.state.global_step:
        run.is_first_step = run.step is None
        run.step = Step(run, window, steps)
    if run.step.is_idle:
        return training_step(model, inputs, *args, **kwargs)

    def call(count: Any) -> Any:
        if args:
            return training_step(model, inputs, count, *args[1:], **kwargs)
        kwargs.update({COUNT: count} if COUNT in kwargs else {})
        return training_step(model, inputs, **kwargs)

    micro = MicroBatch(run, window, steps, model, inputs, args[0] if args else kwargs.get(COUNT))
    with override_name(vars(run), "micro_batch", micro):
        return run.step.take(micro, call)


class Step:
    """A stock loss gets its factor at each backward, and so does any loss under DeepSpeed.

    For the user's, it goes on the summed gradients once the whole step has been seen. That reaches
    every term and backward call alike, and a step that leaves doubt is not touched at all.
    """

    def __init__(self, run: Run, window: Window | None, steps: int) -> None:
        self.run, self.number = run, run.trainer.state.global_step
        # No loss of the user's is corrected unseen. All ranks know the same of this.
        may_correct = not self._is_decided_at_once and steps not in run.uncorrected_at
        self._gathers_evidence = run.decision is None or (
            may_correct and run.decision.kind is not Kind.UNKNOWN
        )
        self._is_left_alone = not (self._gathers_evidence or self._is_decided_at_once)
        has_only_tokens = run.is_stock and steps in run.uncorrected_at and not run.at_backward
        self.is_idle = has_only_tokens and tokens.are_seen_to_be_even(run, window)
        self._observations: list[Observation] = []
        self._ratio: Ratio | None = None
        self._tokens, self._log = tokens.TokenWeights(), LossLog()

    @property
    def _is_decided_at_once(self) -> bool:
        return self.run.is_stock or self.run.has_old_signature or not self.run.counts_labels

    @property
    def _scales_the_sum(self) -> bool:
        return not self._is_decided_at_once and self.run.engine is None

    def take(self, micro: MicroBatch, call: Callable[[Any], Any]) -> Any:
        run, is_last = self.run, self.run.trainer.accelerator.sync_gradients
        self._tokens.gather_ahead(micro)
        result = self._watch(micro, call)
        if self._gathers_evidence and self._observations and (is_last or self._is_decided_at_once):
            observed = self._observations
            decision.settle(
                run, observed[-1] if self._is_decided_at_once else decision.agree(run, observed)
            )
            self._gathers_evidence = False
        if self._scales_the_sum and is_last and not self._is_left_alone:  # before Trainer clips
            ratio = decision.ratio(run, self._observations[-1])
            if ratio.factor != 1 and gradients.scale(run, ratio.factor):
                self._ratio = self._triggered(ratio)
        if self._stays_idle(micro):
            run.idle_at.add(micro.steps)
        is_corrected = (self._ratio or Ratio()).factor != 1 or self._tokens.have_rescaled
        is_known = is_last or not self._scales_the_sum
        return self._log.corrected(result) if is_corrected and is_known else result

    def _watch(self, micro: MicroBatch, call: Callable[[Any], Any]) -> Any:
        run, accelerator = self.run, self.run.trainer.accelerator
        backward, is_replaced = accelerator.backward, run.once(loss_kind.has_own_backward, run)
        is_watched = self._gathers_evidence and loss_kind.by_contract(micro) is None
        has_own_step = not run.once(origin.is_librarys, run.training_step)
        checks_gradients = has_own_step and run.engine is None and (is_watched or run.is_first_step)
        calls: list[tuple[Backward, Observation]] = []
        as_left = ""

        @functools.wraps(backward)
        def weigh_first(loss: Any, **options: Any) -> Any:
            nonlocal as_left
            if torch.is_tensor(loss) and loss.requires_grad:
                seen = micro.read(loss, options)
                observed = decision.observe(
                    micro, self._judge(micro, seen, is_replaced), seen.given
                )
                run.weighs_tokens &= seen.is_trainers and not calls
                calls.append((seen, observed))
                loss = _for_idle_gpus(run, seen, observed.verdict, loss)
                if seen.is_trainers:
                    self._weigh_tokens(micro, loss, observed)
                loss = self._scaled(loss, observed)
            result = backward(loss, **options)
            as_left = gradients.fingerprint(run) if checks_gradients else ""
            return result

        with contextlib.ExitStack() as overrides:
            overrides.enter_context(override_name(vars(accelerator), "backward", weigh_first))
            count = overrides.enter_context(micro.watching()) if is_watched else micro.count
            result = plain(call(count))
        is_edited = bool(as_left) and as_left != gradients.fingerprint(run)
        run.weighs_tokens &= not is_edited
        # Trainer's own call decides for any that the user adds to it.
        observed = [observed for seen, observed in calls if seen.is_trainers] or [
            call[1] for call in calls
        ]
        if not observed and not self._is_decided_at_once:
            observed = [decision.observe(micro, loss_kind.by_contract(micro) or _UNSEEN, Given())]
        self._observations += [_in_hindsight(micro, each, is_edited) for each in observed]
        return result

    def _judge(self, micro: MicroBatch, seen: Backward, is_replaced: bool) -> Verdict:
        run, contract = self.run, loss_kind.by_contract(micro)
        if is_replaced and not run.counts_labels:
            return Verdict(Kind.UNKNOWN)
        if contract is not None:
            return loss_kind.among_gpus(micro, seen, contract)
        if run.decision is not None and not self._gathers_evidence:
            return run.decision
        return _REPLACED if is_replaced else loss_kind.by_evidence(micro, seen)

    def _weigh_tokens(self, micro: MicroBatch, loss: Any, observed: Observation) -> None:
        run, given = self.run, observed.given
        micro.verdict = observed.verdict
        run.at_backward = [act for act in run.at_backward if act(micro)]
        weight = self._tokens.weigh(micro)
        if weight is not None:
            micro.loss.register_hook(functools.partial(times, factor=weight))
        due = loss.detach() * (plan.due(observed.verdict.kind, given, micro.steps) / given.trainer)
        micro.to_log = functools.partial(self._log.note, due, weight, self._tokens.rescaled)

    def _scaled(self, loss: Any, observed: Observation) -> Any:
        if self._scales_the_sum or self._is_left_alone:
            return loss
        if self._is_decided_at_once:
            self._ratio = decision.ratio(self.run, observed, observed.verdict.kind)
        elif self._ratio is None:  # DeepSpeed holds the sum itself, so the first call sets it
            self._ratio = decision.ratio(self.run, observed)
        return loss if self._ratio.factor == 1 else loss * self._triggered(self._ratio).factor

    def _triggered(self, ratio: Ratio) -> Ratio:
        for patch in ratio.patches:
            by = 1 / ratio.factor - 1 if len(ratio.patches) == 1 else None
            patch.trigger(changed_result=not self.run.has_old_signature, by=by, of="the gradient")
        return ratio

    def _stays_idle(self, micro: MicroBatch) -> bool:
        """Whether later windows of this size can go straight to `training_step`."""
        run = self.run
        if self._gathers_evidence or run.at_backward or not self._observations:
            return False
        if tokens.are_due(micro) or tokens.is_gathered(micro):
            return False
        return decision.ratio(run, self._observations[-1]).factor == 1


def _for_idle_gpus(run: Run, seen: Backward, verdict: Verdict, loss: Any) -> Any:
    """Until the run has its decision, after which a short batch's replicas get a larger count."""
    patch, replicas = run.switches.get(Correction.REPLICAS), {term.replica for term in seen.terms}
    if patch is None or run.decision is not None or not verdict.uses_the_count or None in replicas:
        return loss
    idle = run.trainer.args.n_gpu - len(replicas)
    if idle <= 0:
        return loss
    patch.trigger(by=idle / len(replicas), of="a short batch's weight")
    return loss * (len(replicas) / run.trainer.args.n_gpu)


def _in_hindsight(micro: MicroBatch, observed: Observation, is_edited: bool) -> Observation:
    """With what the user's code did after the backward."""
    if loss_kind.by_contract(micro) is not None or not micro.run.counts_labels:
        return observed
    if is_edited:
        return observed._replace(verdict=_EDITED)
    is_undivided_mean = observed.verdict.kind is Kind.MEAN and not observed.given.is_divided
    if is_undivided_mean and micro.are_steps_read:
        return observed._replace(verdict=loss_kind.STEPS_ARE_READ)
    return observed
