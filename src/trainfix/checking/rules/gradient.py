"""What autograd produced, summed and averaged, is what the optimizer steps on."""

from __future__ import annotations

import math
import statistics
from typing import NamedTuple, Sequence

from trainfix.checking.records import Share, Values, Weight, spacing
from trainfix.checking.rules import clipping, habits
from trainfix.checking.rules.job import Copies, Job, Round, Rule, is_finite, is_near, norm
from trainfix.core.finding_kinds import FindingKind

EXACT, ROUNDED = 1e-3, 0.03
_HELD = "the optimizer steps on what autograd produced"
_CAUSES = {
    FindingKind.UNREDUCED: (
        "The optimizer steps on its own rank's gradient, not on the average over the ranks",
        "The step's last backward call runs under no_sync() or past the wrapper, or the library "
        "skips the exchange.",
    ),
    FindingKind.LAST_ONLY: (
        "The optimizer steps on the last micro-batch's gradient alone",
        "The library overwrites the sum that it should add to.",
    ),
    FindingKind.OLD: (
        "The optimizer steps on a gradient for weights that autograd gave none in this step",
        "The library keeps an earlier step's gradient.",
    ),
    FindingKind.LOST: (
        "The optimizer is given no gradient for weights that autograd gave one",
        "The library drops it on the way.",
    ),
    FindingKind.DIFFERS: (
        "The optimizer steps on another gradient than the one that autograd produced",
        "The library loses, repeats or mixes up a part of it.",
    ),
}


class Comparison(NamedTuple):
    """One share's gradient, and what it should be before clipping."""

    copies: Copies
    rank: int
    share: Share
    got: Values
    want: Values
    slack: float
    scale: float

    def fits(self, factor: float, want: Values | None = None) -> bool:
        wanted = self.want if want is None else want
        error = norm(got - factor * value for got, value in zip(self.got, wanted))
        return error <= self.slack * abs(factor)

    def follows(self, want: Values) -> bool:
        """Whether it is some multiple of that."""
        return any(self.got) and any(want) and self.fits(_factor(self.got, want), want)


def judge(job: Job, rule: Rule) -> None:
    habits.judge(job, rule)
    for current in job.rounds:
        if current.is_skipped or not all(map(_is_finite, current.copies)):
            rule.cannot_tell("a step overflowed")
        elif not any(step.backwards for step in current.steps.values()):
            rule.cannot_tell("no backward() call was seen, so your code sets the gradients")
        else:
            _judge_round(current, rule)


def _is_finite(copies: Copies) -> bool:
    totals = (weight.total for weight in copies.weights.values())
    return is_finite(*totals, *(share.gradient for _, share in copies.shares))


def _mean(weights: Sequence[Weight], field: str, at: list[int], divisor: float) -> Values:
    lists = [getattr(weight, field) for weight in weights if getattr(weight, field)]
    return [sum(values[place] for values in lists) / divisor for place in at]


def _compare(
    current: Round, copies: Copies, weights: Sequence[Weight], ranks: int
) -> list[Comparison]:
    found = []
    for rank, share in (pair for pair in copies.shares if pair[1].at):
        step = current.steps[rank]
        sums = len(step.backwards) * len(weights)
        want = _mean(weights, "total", share.at, ranks * step.scale)
        size = norm(_mean(weights, "size", share.at, ranks * step.scale))
        is_rounded = any(weight.is_rounded for weight in weights)
        slack = size * (ROUNDED + 0.004 * math.sqrt(sums) if is_rounded else EXACT)
        is_bf16 = any(weight.dtype == "bfloat16" for weight in weights)
        underflow = spacing(0, "float16" if is_rounded and not is_bf16 else "float32")
        slack += 4 * (sums + 1) * underflow / step.scale
        got = share.gradient or [0.0] * len(share.at)
        found.append(Comparison(copies, rank, share, got, want, slack, step.scale))
    return found


def _factor(got: Values, want: Values) -> float:
    return sum(a * b for a, b in zip(got, want)) / sum(value * value for value in want)


def _common_factor(compared: Sequence[Comparison]) -> float:
    """Clipping multiplies every gradient by one number."""
    clear = [
        comparison
        for comparison in compared
        if any(comparison.got) and norm(comparison.want) > 3 * comparison.slack
    ]
    clear = clear or [
        comparison for comparison in compared if any(comparison.got) and norm(comparison.want)
    ]
    factors = [_factor(comparison.got, comparison.want) for comparison in clear]
    return (statistics.median_low(factors) if factors else 1.0) or 1.0


def _judge_round(current: Round, rule: Rule) -> None:
    compared = []
    for copies in current.copies:
        weights = list(copies.weights.values())
        if copies.is_whole:
            compared += _compare(current, copies, weights, weights[0].divisor)
        else:
            rule.cannot_tell("not every rank's notes arrived")
    if not compared:
        rule.cannot_tell("the optimizer's gradients could not be matched with the model's")
    elif current.first.is_engine:
        _judge_engine(current, compared, rule)
    else:
        for rank in current.steps:
            _judge_rank(current, [each for each in compared if each.rank == rank], rule)


def rescaling(current: Round) -> float | None:
    """By what code scaled the summed gradients, but for clipping. None if unclear."""
    if current.first.is_engine:
        return 1.0
    compared = []
    for copies in (copies for copies in current.copies if copies.is_whole):
        weights = list(copies.weights.values())
        compared += _compare(current, copies, weights, weights[0].divisor)
    factor, clipped_by = _common_factor(compared), current.first.clipped_by
    if not all(each.fits(factor) for each in compared if not _doubt(each)):
        return None
    return factor / clipped_by if clipped_by else 1.0 if is_near(factor, 1) else None


def _doubt(compared: Comparison) -> str:
    return next((weight.doubt for weight in compared.copies.weights.values() if weight.doubt), "")


def _judge_engine(current: Round, compared: list[Comparison], rule: Rule) -> None:
    """Nothing but the engine comes between autograd and the optimizer."""
    sure = [each for each in compared if not _doubt(each)]
    factor = _common_factor(sure or compared)
    is_uniform = all(each.fits(factor) for each in sure)
    is_scaled = not all(each.fits(1.0) for each in sure)
    may_clip = current.first.clip is not None and 0 < factor < 1
    if is_uniform and is_scaled and not may_clip:
        _report_factor(current, sure, factor, rule)
        return
    for each in compared:
        if each.fits(1.0) or (may_clip and each.fits(factor)):
            rule.holds(_HELD)
        elif _doubt(each):
            rule.cannot_tell(
                f"for {each.copies.name} and its like, {_doubt(each)}" if sure else _doubt(each)
            )
        else:
            _report(current, each, factor if may_clip else 1.0, rule)
    if is_uniform and len(sure) == len(compared):
        clipping.judge_engine(current, factor if is_scaled else 1.0, rule)


def _judge_rank(current: Round, compared: list[Comparison], rule: Rule) -> None:
    """The user's code may come in between, so only what backward itself delivered is held to it."""
    factor = _common_factor(compared)
    for each in compared:
        step = current.steps[each.rank]
        delivered = [value / each.scale for value in each.share.delivered or ()]
        is_untouched = bool(delivered) and (each.fits(1.0, delivered) or each.follows(delivered))
        is_delivered = bool(delivered) and each._replace(got=delivered).fits(1.0)
        is_clipped = (
            step.clip is not None
            and (is_delivered or each.fits(factor))
            and all(abs(got) <= abs(want) + each.slack for got, want in zip(each.got, each.want))
        )
        if each.fits(1.0) or is_clipped:
            rule.holds(_HELD)
        elif each.scale > 1 and each.fits(each.scale):
            rule.breaks(
                FindingKind.SCALED,
                f"The optimizer steps on gradients that are still {each.scale:g} times too large.",
                "The loss is scaled, and optimizer.step() is called in place of scaler.step().",
                *(current.number, [each.rank], [each.copies.name]),
            )
        elif _doubt(each):
            rule.cannot_tell(_doubt(each))
        elif each.copies.is_shared and is_untouched and not is_delivered:
            wrong = each._replace(got=delivered)
            if wrong.follows(each.want) and len(each.got) > 1:
                _report_factor(current, [wrong], _factor(delivered, each.want), rule)
            else:
                _report(current, wrong, 1.0, rule)
        elif _is_averaged_by_hand(current, each):
            rule.holds(_HELD)
        else:
            rule.cannot_tell("your code changes gradients between backward and the step")


def _is_averaged_by_hand(current: Round, each: Comparison) -> bool:
    if each.copies.is_shared or len(current.steps) == 1:
        return False
    alike = [copies for copies in current.copies if copies.name == each.copies.name]
    weights = [weight for copies in alike for weight in copies.weights.values()]
    if len({len(weight.total) for weight in weights} - {0}) > 1:
        return False
    return _compare(current, each.copies, weights, len(weights))[0].fits(1.0)


def _report_factor(current: Round, compared: list[Comparison], factor: float, rule: Rule) -> None:
    first = compared[0]
    cause = "The library applies a factor once too often, or leaves one out."
    if is_near(factor, len(first.copies.ranks)):
        cause = "The ranks' gradients are summed, and not averaged."
    elif is_near(factor, first.scale):
        cause = "The loss scale is not taken off."
    rule.breaks(
        FindingKind.FACTOR,
        f"The optimizer steps on {factor:.3g} times the gradient that autograd produced.",
        cause,
        current.number,
        (each.rank for each in compared),
        (each.copies.name for each in compared),
    )


def _report(current: Round, each: Comparison, factor: float, rule: Rule) -> None:
    weights, at = list(each.copies.weights.values()), each.share.at
    own = _mean([each.copies.weights[each.rank]], "total", at, each.scale)
    last = _mean(weights, "last", at, each.scale * weights[0].divisor)
    kind = FindingKind.DIFFERS
    if not any(each.got) or not any(each.want):
        kind = FindingKind.OLD if any(each.got) else FindingKind.LOST
    elif len(at) > 1 and not each.follows(each.want):
        kind = (
            FindingKind.UNREDUCED
            if each.follows(own)
            else FindingKind.LAST_ONLY
            if each.follows(last)
            else kind
        )
    what, cause = _CAUSES[kind]
    if any(each.want):
        error = norm(got - factor * want for got, want in zip(each.got, each.want))
        what += f": it is {error / norm(each.want) / factor:.1%} off"
    rule.breaks(kind, f"{what}.", cause, current.number, [each.rank], [each.copies.name])
