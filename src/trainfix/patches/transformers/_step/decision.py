"""The run's one decision on its loss, and the ratio that follows from it."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import torch

from trainfix.core.declaration import Patch
from trainfix.core.errors import TrainfixError
from trainfix.patches.transformers._step import loss_kind, plan
from trainfix.patches.transformers._step.micro_batch import MicroBatch
from trainfix.patches.transformers._step.plan import Correction, Given, Kind, Ratio, Verdict, doubt
from trainfix.patches.transformers._step.run import COUNT, Run

_MIXED = doubt("it is not of one kind in every micro-batch")


class Observation(NamedTuple):
    """What one backward call has shown."""

    verdict: Verdict
    given: Given
    steps: int
    switch: Patch | None  # of the correction of a mean


def observe(micro: MicroBatch, verdict: Verdict, given: Given) -> Observation:
    return Observation(verdict, given.to(verdict), micro.steps, _switch_for_a_mean(micro, given))


def ratio(run: Run, observed: Observation, kind: Kind | None = None) -> Ratio:
    """For the kind that was decided on, or else for the one that was found."""
    kind = kind or (run.decision or observed.verdict).kind
    twice = Correction.TWICE if run.engine is None else Correction.TWICE_UNDER_DEEPSPEED
    rest = run.switches.get(Correction.REPLICAS) if kind is Kind.SHARE else observed.switch
    return plan.ratio(kind, observed.given, observed.steps, run.switches.get(twice), rest)


def agree(run: Run, observations: Sequence[Observation]) -> Observation:
    """One observation for all micro-batches of a step, all ranks, and the steps before."""
    keys = set(map(_key, observations))
    if run.trainer.accelerator.num_processes > 1:
        own = torch.tensor([min(keys), max(keys)], device=run.trainer.args.device)
        keys = set(run.trainer.accelerator.gather(own).tolist())
    last = observations[-1]
    is_new = run.decision is not None and run.decision.kind is not last.verdict.kind
    agreed = last._replace(verdict=_MIXED) if len(keys) > 1 or is_new else last
    return next((observed for observed in observations if observed.verdict.doubt), agreed)


def settle(run: Run, observed: Observation) -> None:
    run.decision = observed.verdict
    if ratio(run, observed).factor == 1:
        run.uncorrected_at.add(observed.steps)
    run.weighs_tokens &= observed.verdict.kind is not Kind.UNKNOWN
    if observed.verdict.doubt:
        _tell_of_doubt(run, observed)


def _tell_of_doubt(run: Run, observed: Observation) -> None:
    """Unless neither kind of loss would be corrected."""
    given, trainer = observed.given.to(loss_kind.OVER_THE_COUNT), run.trainer
    if math.isnan(given.ranks):
        given = given._replace(ranks=trainer.accelerator.num_processes)
    if math.isnan(given.trainer):
        given = given._replace(trainer=1)
    steps = observed.steps if given.is_divided else trainer.args.gradient_accumulation_steps
    kinds = [Kind.MEAN] if given.is_divided else [Kind.MEAN, Kind.SHARE]
    ratios = (ratio(run, observed._replace(given=given, steps=steps), kind) for kind in kinds)
    patch = next((patch for each in ratios for patch in each.patches), None)
    if patch is None:
        return
    what = (
        f"{patch.id} cannot tell whether your loss is already divided among the micro-batches of "
        f"a step: {observed.verdict.doubt}."
    )
    remedy = (
        "To settle it, set `trainer.loss_is_scaled_for_ga = False` if the loss is one "
        f"micro-batch's mean, or `True` if your code divides by `{COUNT}` or by the accumulation "
        "steps."
    )
    cured = run.cured_crash
    if cured:  # which must not become a wrong run
        raise TrainfixError(f"{what} Without {cured} this job crashes, so it stops here. {remedy}")
    run.warn_once(f"{what} From here on it leaves the gradients as Trainer makes them. {remedy}")


def _key(observed: Observation) -> int:
    """Equal for observations that lead to the same factor."""
    is_mean = observed.verdict.kind is Kind.MEAN
    by_ranks = observed.given.ranks if is_mean else observed.given.surplus
    flags = observed.given.is_divided, by_ranks != 1, is_mean and not observed.switch
    return int(observed.verdict.kind.value) << 3 | sum(flag << at for at, flag in enumerate(flags))


def _switch_for_a_mean(micro: MicroBatch, given: Given) -> Patch | None:
    run, switches = micro.run, micro.run.switches
    if run.has_old_signature:
        return switches[Correction.OLD_SIGNATURE]
    if not run.counts_labels:  # there only a short window is wrong
        return switches.get(Correction.TOKENS) or next(iter(run.fillers.values()), None)
    if Correction.TRL_LOSS in switches and run.has_trls_loss:
        return switches[Correction.TRL_LOSS]
    is_models = micro.backward is not None and micro.backward.is_trainers_loss
    is_expected = micro.count is None or given.is_divided or loss_kind.by_contract(micro)
    is_own = not (is_expected or (is_models and micro.loss_func is None))
    return switches.get(Correction.OWN_LOSS if is_own else Correction.UNDIVIDED)
