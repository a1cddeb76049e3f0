"""Judge a loss of the user's own by the numbers that scale it, which may not settle it."""

from __future__ import annotations

import functools
import inspect
import re
from typing import Any, NamedTuple, Sequence

import torch

from trainfix.patches.transformers._loss_terms import Term, among

_IGNORED_LABEL = -100
_NAME_OF_THE_STEPS = re.compile(r"accum|^(gas|(ga_?|micro_?)?steps)$", re.IGNORECASE)


class Verdict(NamedTuple):
    divided: bool  # among the micro-batches of a step
    sure: bool = True


class Counts(NamedTuple):
    """What a loss may be divided by: rows or labels, with or without each row's first."""

    of_micro_batch: list[float]  # the labels that count come first
    of_step: list[float]


def counts_of(labels: Any, count: Any, steps: int) -> Counts | None:
    if not torch.is_tensor(labels) or not labels.dim():
        return None
    counted, whole = labels.ne(_IGNORED_LABEL), float(count)
    own, rows = float(counted.sum()), len(labels)
    firsts = float(counted[..., 0].sum()) if labels.dim() > 1 and labels.numel() else 0
    sizes = [rows, labels.numel(), labels.numel() - rows]
    return Counts(
        [own, own - firsts, *sizes],
        [whole, whole - firsts * steps, *(size * steps for size in sizes)],
    )


def by_the_steps(terms: Sequence[Term], steps: int, function: Any) -> Verdict | None:
    """For means that are divided by a number equal to the steps. None for any other loss."""
    if not all(_is_mean_over(term, steps) for term in terms):
        return None
    if names_the_steps(function):
        return Verdict(True)
    if len(terms) == steps:  # they are being averaged
        return Verdict(False)
    return Verdict(steps > 2, sure=False)  # many a loss is halved


def by_a_count(terms: Sequence[Term], counts: Counts | None, used_the_count: bool) -> Verdict:
    """`used_the_count` may only mean that Trainer's count was logged."""
    if counts is None:
        return Verdict(used_the_count, sure=used_the_count)
    terms = [_as_mean(term, counts) for term in terms]
    if all(term.is_plain_mean for term in terms):
        return Verdict(False)
    if used_the_count:
        return Verdict(True)
    sums = [_on_a_sum(term, counts) for term in terms if not term.is_mean]
    means = [_on_a_mean(term, counts) for term in terms if term.is_mean]
    shares = [one for one in sums + means if one.divided]
    if shares:
        return Verdict(True, sure=any(one.sure for one in shares))
    # One mean among others may have any weight.
    means_are_sure = not means or any(one.sure for one in means)
    return Verdict(False, sure=means_are_sure and all(one.sure for one in sums))


def _as_mean(term: Term, counts: Counts) -> Term:
    """A sum over the micro-batch's own count is a mean."""
    first = term.divisors[-1:]
    if term.is_mean or not _any_among(counts.of_micro_batch, first):
        return term
    if _any_among(counts.of_step, first):
        return term
    return term._replace(divisors=term.divisors[:-1], is_mean=True)


def _on_a_sum(term: Term, counts: Counts) -> Verdict:
    numbers = _dividing(term)
    of_part, of_step = (_any_among(side, numbers) for side in counts)
    if of_part != of_step:
        return Verdict(of_step)
    near = any(0.9 * whole < one <= whole for one in numbers for whole in counts.of_step[:2])
    return Verdict(near and not of_part, sure=False)


def _on_a_mean(term: Term, counts: Counts) -> Verdict:
    """It may be weighted by its part of the step's count, but a round weight is no evidence."""
    numbers, pairs = _dividing(term), zip(counts.of_micro_batch[:2], counts.of_step[:2])
    ratios = [whole / part for part, whole in pairs if part and whole]
    uneven = [one for one in ratios if not _any_among([one, 1 / one], _rounded(one, 1 / one))]
    if _any_among(uneven, numbers):
        return Verdict(True)
    near = any(0.75 < one / ratio < 1.33 for one in numbers for ratio in ratios)
    return Verdict(False, sure=not near)


def _rounded(*numbers: float) -> list[float]:
    return [round(one, 2) for one in numbers]


def _any_among(wanted: Sequence[float], numbers: Sequence[float]) -> bool:
    return any(among(one, numbers) for one in wanted)


def _is_mean_over(term: Term, steps: int) -> bool:
    if term.is_mean:
        return among(steps, _dividing(term))
    # A sum's first divisor makes it a mean.
    rest = term._replace(divisors=term.divisors[:-1])
    return bool(term.divisors) and among(steps, _dividing(rest))


def _dividing(term: Term) -> list[float]:
    return [*term.divisors, *(1 / one for one in term.multipliers if one)]


def names_the_steps(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    if not inspect.isroutine(function):
        function = getattr(function, "forward", type(function).__call__)
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = [*code.co_names, *code.co_freevars, *code.co_varnames] if code else []
    return any(map(_NAME_OF_THE_STEPS.search, names))
