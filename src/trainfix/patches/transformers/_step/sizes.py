"""The weight of each term of a user's loss, with a mean over the micro-batch as 1."""

from __future__ import annotations

import math
from typing import Iterable, Iterator, NamedTuple, Sequence

import torch

from trainfix.patches.transformers._step import graph, labels
from trainfix.patches.transformers._step.micro_batch import MicroBatch

_ROUNDING = 1e-4  # of a float32, or from a small number that guards a division


class Weighted(NamedTuple):
    term: graph.Term
    factors: list[float]  # all but the one that makes a sum a mean
    is_sum: bool  # and stays one

    @property
    def weight(self) -> float:
        return abs(product(self.factors))


def weighted(micro: MicroBatch, terms: Sequence[graph.Term]) -> list[Weighted]:
    """It waits for the device."""
    found = []
    for term in terms:
        factors = term.factors()
        if term.is_sum:
            factors += term.inner_factors()
            sizes = _sizes(micro, term, terms)
            means = [at for at, by in enumerate(factors) if by and among(max(1 / by, 1), sizes)]
            if means:
                del factors[means[-1]]
        found.append(Weighted(term, factors, term.is_sum and not means))
    return found


def _sizes(micro: MicroBatch, term: graph.Term, terms: Sequence[graph.Term]) -> list[float]:
    """The numbers of items that this micro-batch has, by one way of counting or another."""
    shape = list(term.reduced_shape)
    if term.is_cross_entropy:
        del shape[1:2]  # the classes
    by_shape = [product(shape[:dimensions]) for dimensions in range(1, len(shape) + 1)]
    # Such a size may as well be that of the whole step.
    by_shape = [size for size in by_shape if size / micro.steps not in {*by_shape} - {size}]
    totals = [graph.saved(other.node, "total_weight") for other in terms if other.is_cross_entropy]
    totals += [weights.sum() for weights in term.item_weights()]
    counted = [float(total) for total in totals if total is not None]
    return [max(size, 1) for size in (*by_shape, *counted, *_counts_of_inputs(micro, term))]


def _counts_of_inputs(micro: MicroBatch, term: graph.Term) -> Iterator[int]:
    """Rows, labels and the ones of masks, also in the part that the term's replica was given."""
    parts = micro.inputs.values() if hasattr(micro.inputs, "values") else ()
    for part in [micro.labels, *parts]:
        if not (
            torch.is_tensor(part) and part.layout == torch.strided and part.dim() and len(part)
        ):
            continue
        if term.replica is not None:
            part = part.chunk(micro.run.trainer.args.n_gpu)[term.replica]
        yield len(part)
        if part is micro.labels or not part.is_floating_point():
            yield from labels.counts(part).tolist()
        yield from labels.counts(part, ignored=0).tolist() if not part.is_floating_point() else ()


def product(numbers: Iterable[float]) -> float:
    result = 1.0
    for number in numbers:
        result *= number
    return result


def among(number: float, numbers: Iterable[float]) -> bool:
    return any(math.isclose(number, other, rel_tol=_ROUNDING) for other in numbers)
