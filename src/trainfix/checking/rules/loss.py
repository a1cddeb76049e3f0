"""In a step every token or row weighs the same, the weights sum to one, and labels shift once."""

from __future__ import annotations

import collections
import math
from typing import Iterator, NamedTuple, Sequence

from trainfix.checking.records import Backward, Term
from trainfix.checking.rules.gradient import rescaling
from trainfix.checking.rules.job import Job, Round, Rule, habitual, is_near
from trainfix.core.finding_kinds import FindingKind

EVEN = 1.02  # the largest weight over the least; half precision rounds them
_ON_PURPOSE = "the loss has weights of its own, which are taken as meant"
_CAUSES = {
    FindingKind.MEAN_OF_MEANS: "Each micro-batch is averaged by itself, though they hold "
    "different numbers of labels. Sum the losses, and divide by the step's count.",
    FindingKind.RANK_MEANS: "Each rank averages by itself, though the ranks hold different "
    "numbers of labels. Divide by the count over all ranks.",
    FindingKind.UNDIVIDED: "Each micro-batch's mean is not divided by the accumulation steps.",
    FindingKind.DIVIDED_TWICE: "The loss is divided by the accumulation steps twice. The library "
    "does it, so your code must not.",
    FindingKind.MISCOUNTED: "The loss is divided by another number than that of its labels.",
    FindingKind.ENGINE_WEIGHT: "DeepSpeed divides it by the accumulation steps twice or not at "
    "all, or leaves out its loss scale.",
    FindingKind.UNSHIFTED: "The labels are not shifted, so the model learns to copy its input.",
    FindingKind.SHIFTED_TWICE: "Both your data and the model shift the labels.",
}


class Fault(NamedTuple):
    kind: FindingKind
    what: str
    ranks: Sequence[int]


def judge(job: Job, rule: Rule) -> None:
    for team in job.teams():
        found: dict[FindingKind, dict[Round, Fault]] = collections.defaultdict(dict)
        for current in team:
            for fault in _faults(current, rule):
                found[fault.kind].setdefault(current, fault)
        for kind, faults in found.items():
            rounds = list(habitual(list(faults), team))
            for current in rounds:
                rule.breaks(
                    kind, faults[current].what, _CAUSES[kind], current.number, faults[current].ranks
                )
            if not rounds:
                rule.cannot_tell("a few steps differ, as with a short last batch")


def _faults(current: Round, rule: Rule) -> Iterator[Fault]:
    for rank, step in current.steps.items():
        for call in step.backwards:
            if (
                call.excess is not None
                and math.isfinite(call.excess)
                and not is_near(call.excess, 1)
            ):
                what = f"The engine gives the loss {call.excess:.3g} times the weight that is due."
                yield Fault(FindingKind.ENGINE_WEIGHT, what, [rank])
            yield from _shift_faults(call, rank, rule)
    for ranks in current.peer_groups():
        if set(ranks) <= set(current.steps):
            calls = {rank: current.steps[rank].backwards for rank in ranks}
            yield from _weight_faults(current, calls, rule)


def _shift_faults(call: Backward, rank: int, rule: Rule) -> Iterator[Fault]:
    """With several losses, one may predict further ahead on purpose."""
    shifts = call.terms[0].shifts if len(call.terms) == 1 else []
    if 1 in shifts:
        rule.holds("labels are shifted once")
    elif shifts == [0]:
        yield Fault(FindingKind.UNSHIFTED, "Each token's label is that token itself.", [rank])
    elif shifts == [2]:
        yield Fault(
            FindingKind.SHIFTED_TWICE, "Each token's label is the token after next.", [rank]
        )


def _weight_faults(step: Round, calls: dict[int, list[Backward]], rule: Rule) -> Iterator[Fault]:
    every = [call for own in calls.values() for call in own]
    if not every or not all(call.terms for call in every):
        rule.cannot_tell("the loss is not one of torch's own, or is compiled")
        return
    if len({call.site for call in every}) > 1 or any(len(call.terms) > 1 for call in every):
        rule.cannot_tell("the step has several losses, whose weights are taken as meant")
        return
    terms = {
        rank: [call.terms[0] for call in own if call.terms[0].count] for rank, own in calls.items()
    }
    flat = [term for own in terms.values() for term in own]
    if not flat or not all(math.isfinite(loss.total) and loss.least > 0 for loss in flat):
        return
    if any(loss.most > loss.least * EVEN for loss in flat):
        rule.cannot_tell(_ON_PURPOSE)
        return
    faults = list(_evenness_faults(terms, rule))
    if faults and all(call.driver == "transformers" and not call.is_stock for call in every):
        rule.cannot_tell("the loss is a mean of your own, so its micro-batches weigh the same")
        faults = []
    faults += _sum_faults(step, every, flat, list(calls), rule)
    if not faults and _spread(flat) <= EVEN:
        rule.holds("every token or row weighs the same")
    yield from faults


def _spread(terms: Sequence[Term]) -> float:
    return max(term.most for term in terms) / min(term.most for term in terms) if terms else 1.0


def _evenness_faults(terms: dict[int, list[Term]], rule: Rule) -> Iterator[Fault]:
    """Only where each part has the same total, which is what averaging by itself gives."""
    flat = [term for own in terms.values() for term in own]
    if _spread(flat) <= EVEN:
        return
    what = (
        f"Within one step, some tokens or rows weigh {_spread(flat):.2f} times as much as others."
    )
    uneven = [rank for rank, own in terms.items() if _spread(own) > EVEN]
    totals = [sum(loss.total for loss in own) for own in terms.values()]
    if uneven and all(is_near(loss.total, flat[0].total) for loss in flat):
        yield Fault(FindingKind.MEAN_OF_MEANS, what, uneven)
    elif not uneven and all(is_near(total, totals[0]) for total in totals):
        yield Fault(FindingKind.RANK_MEANS, what, list(terms))
    else:
        rule.cannot_tell(_ON_PURPOSE)


def _sum_faults(
    step: Round, calls: list[Backward], terms: list[Term], ranks: list[int], rule: Rule
) -> Iterator[Fault]:
    total, count = sum(term.total for term in terms) / len(ranks), len(calls) / len(ranks)
    what = f"The weights of a step's tokens or rows sum to {total:.3g}, not to 1."
    is_stock, are_means = all(call.is_stock for call in calls), all(term.is_mean for term in terms)
    # Half a loss is too common a weight to blame on two micro-batches.
    is_divided_for_us = is_stock or (bool(calls[0].driver) and count > 2)
    rescaled = 1.0 if is_near(total, 1, 0.01) else rescaling(step)
    if rescaled is None:
        rule.cannot_tell("the gradients are changed after backward, which may make up for the loss")
    elif is_near(total * rescaled, 1, 0.01):
        rule.holds("a step's weights sum to one")
    elif count > 1 and is_near(total, count) and (are_means or is_stock):
        yield Fault(FindingKind.UNDIVIDED, what, ranks)
    elif count > 1 and is_near(total, 1 / count) and is_divided_for_us:
        yield Fault(FindingKind.DIVIDED_TWICE, what, ranks)
    elif is_stock:
        yield Fault(FindingKind.MISCOUNTED, what, ranks)
    else:
        rule.cannot_tell("the loss is a sum or is weighted, which is taken as meant")
