"""What autograd produced, summed and averaged, is what the optimizer steps on."""

from __future__ import annotations

import math
import statistics
from typing import NamedTuple, Sequence

from trainfix.checking.records import Shard, Values, Weight, spacing
from trainfix.checking.rules import clipping, loop
from trainfix.checking.rules.arithmetic import is_finite, is_near, norm
from trainfix.checking.rules.rule import Rule, judges
from trainfix.checking.rules.trace import GlobalStep, JobTrace, Replicas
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
    """One shard's gradient, and what it should be before clipping."""

    replicas: Replicas
    rank: int
    shard: Shard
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


@judges("gradient", place=1)
def judge(trace: JobTrace, rule: Rule) -> None:
    loop.judge(trace, rule)
    for global_step in trace.global_steps:
        if global_step.is_skipped or not all(map(_is_finite, global_step.replicas)):
            rule.cannot_tell("a step overflowed")
        elif not any(step.backwards for step in global_step.by_rank.values()):
            rule.cannot_tell("no backward() call was seen, so your code sets the gradients")
        else:
            _judge_step(global_step, rule)


def _is_finite(replicas: Replicas) -> bool:
    totals = (weight.gradient_sum for weight in replicas.by_rank.values())
    return is_finite(*totals, *(shard.gradient for _, shard in replicas.shards))


def _mean(weights: Sequence[Weight], field: str, positions: list[int], divisor: float) -> Values:
    lists = [getattr(weight, field) for weight in weights if getattr(weight, field)]
    return [sum(values[position] for values in lists) / divisor for position in positions]


def _compare(
    global_step: GlobalStep, replicas: Replicas, weights: Sequence[Weight], ranks: int
) -> list[Comparison]:
    found = []
    for rank, shard in (pair for pair in replicas.shards if pair[1].positions):
        step = global_step.by_rank[rank]
        sums = len(step.backwards) * len(weights)
        want = _mean(weights, "gradient_sum", shard.positions, ranks * step.scale)
        size = norm(_mean(weights, "magnitude_sum", shard.positions, ranks * step.scale))
        is_rounded = any(weight.is_rounded for weight in weights)
        slack = size * (ROUNDED + 0.004 * math.sqrt(sums) if is_rounded else EXACT)
        is_bf16 = any(weight.dtype == "bfloat16" for weight in weights)
        underflow = spacing(0, "float16" if is_rounded and not is_bf16 else "float32")
        slack += 4 * (sums + 1) * underflow / step.scale
        got = shard.gradient or [0.0] * len(shard.positions)
        found.append(Comparison(replicas, rank, shard, got, want, slack, step.scale))
    return found


def _factor(got: Values, want: Values) -> float:
    return sum(a * b for a, b in zip(got, want)) / sum(value * value for value in want)


def _common_factor(comparisons: Sequence[Comparison]) -> float:
    """Clipping multiplies every gradient by one number."""
    clear = [
        comparison
        for comparison in comparisons
        if any(comparison.got) and norm(comparison.want) > 3 * comparison.slack
    ]
    clear = clear or [
        comparison for comparison in comparisons if any(comparison.got) and norm(comparison.want)
    ]
    factors = [_factor(comparison.got, comparison.want) for comparison in clear]
    return (statistics.median_low(factors) if factors else 1.0) or 1.0


def _judge_step(global_step: GlobalStep, rule: Rule) -> None:
    comparisons = []
    for replicas in global_step.replicas:
        weights = list(replicas.by_rank.values())
        if replicas.is_complete:
            comparisons += _compare(global_step, replicas, weights, weights[0].divisor)
        else:
            rule.cannot_tell("not every rank's notes arrived")
    if not comparisons:
        rule.cannot_tell("the optimizer's gradients could not be matched with the model's")
    elif global_step.any_rank.is_engine:
        _judge_engine(global_step, comparisons, rule)
    else:
        for rank in global_step.by_rank:
            _judge_rank(
                global_step,
                [comparison for comparison in comparisons if comparison.rank == rank],
                rule,
            )


def rescaling(global_step: GlobalStep) -> float | None:
    """By what code scaled the summed gradients, but for clipping. None if unclear."""
    if global_step.any_rank.is_engine:
        return 1.0
    comparisons = []
    for replicas in (replicas for replicas in global_step.replicas if replicas.is_complete):
        weights = list(replicas.by_rank.values())
        comparisons += _compare(global_step, replicas, weights, weights[0].divisor)
    factor, clipped_by = _common_factor(comparisons), global_step.any_rank.clipped_by
    if not all(comparison.fits(factor) for comparison in comparisons if not _doubt(comparison)):
        return None
    return factor / clipped_by if clipped_by else 1.0 if is_near(factor, 1) else None


def _doubt(comparison: Comparison) -> str:
    return next(
        (weight.doubt for weight in comparison.replicas.by_rank.values() if weight.doubt), ""
    )


def _judge_engine(global_step: GlobalStep, comparisons: list[Comparison], rule: Rule) -> None:
    """Nothing but the engine comes between autograd and the optimizer."""
    sure = [comparison for comparison in comparisons if not _doubt(comparison)]
    factor = _common_factor(sure or comparisons)
    is_uniform = all(comparison.fits(factor) for comparison in sure)
    is_scaled = not all(comparison.fits(1.0) for comparison in sure)
    may_clip = global_step.any_rank.clip is not None and 0 < factor < 1
    if is_uniform and is_scaled and not may_clip:
        _report_factor(global_step, sure, factor, rule)
        return
    for comparison in comparisons:
        if comparison.fits(1.0) or (may_clip and comparison.fits(factor)):
            rule.holds(_HELD)
        elif _doubt(comparison):
            rule.cannot_tell(
                f"for {comparison.replicas.name} and its like, {_doubt(comparison)}"
                if sure
                else _doubt(comparison)
            )
        else:
            _report(global_step, comparison, factor if may_clip else 1.0, rule)
    if is_uniform and len(sure) == len(comparisons):
        clipping.judge_engine(global_step, factor if is_scaled else 1.0, rule)


def _judge_rank(global_step: GlobalStep, comparisons: list[Comparison], rule: Rule) -> None:
    """The user's code may come in between, so only what backward itself delivered is held to it."""
    factor = _common_factor(comparisons)
    for comparison in comparisons:
        step = global_step.by_rank[comparison.rank]
        delivered = [value / comparison.scale for value in comparison.shard.delivered or ()]
        is_untouched = bool(delivered) and (
            comparison.fits(1.0, delivered) or comparison.follows(delivered)
        )
        is_delivered = bool(delivered) and comparison._replace(got=delivered).fits(1.0)
        is_clipped = (
            step.clip is not None
            and (is_delivered or comparison.fits(factor))
            and all(
                abs(got) <= abs(want) + comparison.slack
                for got, want in zip(comparison.got, comparison.want)
            )
        )
        if comparison.fits(1.0) or is_clipped:
            rule.holds(_HELD)
        elif comparison.scale > 1 and comparison.fits(comparison.scale):
            rule.breaks(
                FindingKind.SCALED,
                f"The optimizer steps on gradients that are still {comparison.scale:g} times "
                "too large.",
                "The loss is scaled, and optimizer.step() is called in place of scaler.step().",
                *(global_step.number, [comparison.rank], [comparison.replicas.name]),
            )
        elif _doubt(comparison):
            rule.cannot_tell(_doubt(comparison))
        elif comparison.replicas.is_synced and is_untouched and not is_delivered:
            wrong = comparison._replace(got=delivered)
            if wrong.follows(comparison.want) and len(comparison.got) > 1:
                _report_factor(global_step, [wrong], _factor(delivered, comparison.want), rule)
            else:
                _report(global_step, wrong, 1.0, rule)
        elif _is_averaged_by_hand(global_step, comparison):
            rule.holds(_HELD)
        else:
            rule.cannot_tell("your code changes gradients between backward and the step")


def _is_averaged_by_hand(global_step: GlobalStep, comparison: Comparison) -> bool:
    if comparison.replicas.is_synced or len(global_step.by_rank) == 1:
        return False
    alike = [
        replicas for replicas in global_step.replicas if replicas.name == comparison.replicas.name
    ]
    weights = [weight for replicas in alike for weight in replicas.by_rank.values()]
    if len({len(weight.gradient_sum) for weight in weights} - {0}) > 1:
        return False
    return _compare(global_step, comparison.replicas, weights, len(weights))[0].fits(1.0)


def _report_factor(
    global_step: GlobalStep, comparisons: list[Comparison], factor: float, rule: Rule
) -> None:
    first = comparisons[0]
    cause = "The library applies a factor once too often, or leaves one out."
    if is_near(factor, len(first.replicas.ranks)):
        cause = "The ranks' gradients are summed, and not averaged."
    elif is_near(factor, first.scale):
        cause = "The loss scale is not taken off."
    rule.breaks(
        FindingKind.FACTOR,
        f"The optimizer steps on {factor:.3g} times the gradient that autograd produced.",
        cause,
        global_step.number,
        (comparison.rank for comparison in comparisons),
        (comparison.replicas.name for comparison in comparisons),
    )


def _report(global_step: GlobalStep, comparison: Comparison, factor: float, rule: Rule) -> None:
    weights, positions = list(comparison.replicas.by_rank.values()), comparison.shard.positions
    own = _mean(
        [comparison.replicas.by_rank[comparison.rank]], "gradient_sum", positions, comparison.scale
    )
    last = _mean(weights, "last_gradient", positions, comparison.scale * weights[0].divisor)
    kind = FindingKind.DIFFERS
    if not any(comparison.got) or not any(comparison.want):
        kind = FindingKind.OLD if any(comparison.got) else FindingKind.LOST
    elif len(positions) > 1 and not comparison.follows(comparison.want):
        kind = (
            FindingKind.UNREDUCED
            if comparison.follows(own)
            else FindingKind.LAST_ONLY
            if comparison.follows(last)
            else kind
        )
    what, cause = _CAUSES[kind]
    size = None
    if any(comparison.want):
        error = norm(got - factor * want for got, want in zip(comparison.got, comparison.want))
        size = error / norm(comparison.want) / factor
        what += f": it is {size:.1%} off"
    rule.breaks(
        kind,
        f"{what}.",
        cause,
        global_step.number,
        [comparison.rank],
        [comparison.replicas.name],
        size,
    )
