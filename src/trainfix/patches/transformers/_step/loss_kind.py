"""Tell whether a loss is one micro-batch's mean or its share of the step, by what the run does.

A number in the graph never makes a correction. It can only be a reason to make none.
"""

from __future__ import annotations

import math
from typing import Any, Collection, Iterable, Iterator

import torch

from trainfix.patches.transformers._step import graph, labels, origin
from trainfix.patches.transformers._step.micro_batch import Backward, MicroBatch
from trainfix.patches.transformers._step.plan import Kind, Verdict, doubt
from trainfix.patches.transformers._step.run import COUNT, Run

MEAN, SHARE = Verdict(Kind.MEAN), Verdict(Kind.SHARE)
OVER_THE_COUNT = Verdict(Kind.SHARE, uses_the_count=True)
STEPS_ARE_READ = doubt("your code reads the accumulation steps, but not to divide the loss")
_UNDONE = doubt("it is multiplied by a number that equals the accumulation steps")
_OUT_OF_SIGHT = doubt("it is computed in compiled code")
_ROUNDING = 1e-4  # of a float32, or from a small number that guards a division


def by_contract(micro: MicroBatch) -> Verdict | None:
    """What the script has said of its loss, by a signature or in so many words."""
    run = micro.run
    if run.has_old_signature or not run.counts_labels:
        return Verdict(Kind.AS_BEFORE)
    declared = getattr(run.trainer, "loss_is_scaled_for_ga", None)
    if declared is not None:
        return SHARE if declared else MEAN
    # TRL says so with a text in the place of a `compute_loss_func`.
    return SHARE if micro.loss_func is not None and not callable(micro.loss_func) else None


def by_evidence(micro: MicroBatch, backward: Backward) -> Verdict:
    is_stock = backward.is_trainers and micro.has_stock_loss
    given = backward.given
    if math.isnan(given.trainer):
        return doubt("it is scaled on its way to the backward")
    if not is_stock and getattr(micro.loss, "_backward_hooks", None):
        return doubt("a hook changes its gradient")
    if given.is_divided:  # so upstream takes it for a mean
        verdict = MEAN
    elif graph.reaches(backward.edge, micro.count_watch.nodes):
        verdict = OVER_THE_COUNT
    else:
        verdict = _of_a_stock_loss(micro, backward) if is_stock else _of_the_users(micro, backward)
    if verdict.kind is Kind.MEAN and math.isnan(given.ranks):
        return doubt("Trainer multiplies only a part of it by the number of ranks")
    is_divided = verdict.kind is Kind.SHARE or given.is_divided
    is_divided_again = is_divided and given.backend < 1 and given.trainer <= 1
    if is_divided_again and not is_stock and _once_a_shape(_is_undone, micro, backward):
        return _UNDONE
    return verdict


def has_own_backward(run: Run) -> bool:
    """Whether the script has replaced a function that scales the loss, perhaps to cure it."""
    accelerator = run.trainer.accelerator
    owners = accelerator, getattr(accelerator, "deepspeed_engine_wrapped", None), run.engine
    return not origin.is_librarys(*(getattr(owner, "backward", None) for owner in owners))


def _of_a_stock_loss(micro: MicroBatch, backward: Backward) -> Verdict:
    terms, watch = backward.terms, micro.count_watch
    if all(term.is_mean for term in terms):
        return MEAN
    if all(term.is_sum and not term.scalings for term in terms):
        return Verdict(Kind.UNKNOWN)  # such losses add up to the whole batch's as they are
    if watch.is_lost or watch.nodes:
        return OVER_THE_COUNT
    if micro.is_watched or micro.count is None or not micro.run.trainer.model_accepts_loss_kwargs:
        return MEAN
    return OVER_THE_COUNT if _keeps_the_count(terms, micro.count) else _OUT_OF_SIGHT


def _keeps_the_count(terms: Iterable[graph.Term], count: Any) -> bool:
    """For its backward, as a loss that was divided by it has to."""
    kept = []
    for term in terms:
        kept += [graph.saved(*scaling) for scaling in term.scalings]
        kept += getattr(term.node, "saved_tensors", ()) if not graph.is_offloading() else ()
    numbers = [tensor for tensor in kept if torch.is_tensor(tensor) and tensor.numel() == 1]
    return _among(
        float(count.flatten()[0] if torch.is_tensor(count) else count), map(float, numbers)
    )


def _of_the_users(micro: MicroBatch, backward: Backward) -> Verdict:
    if not micro.is_watched or any(term.is_compiled for term in backward.terms):
        is_counted = micro.count is not None and _keeps_the_count(backward.terms, micro.count)
        return OVER_THE_COUNT if is_counted else _OUT_OF_SIGHT
    if micro.count_watch.is_lost or micro.count_watch.nodes:
        return doubt(f"your code uses `{COUNT}`, but is not seen to divide the loss by it")
    if micro.steps_watch.was_handed_out:
        is_used = graph.reaches(backward.edge, micro.steps_watch.nodes)
        is_divided = is_used and _once_a_shape(_is_over_the_steps, micro, backward)
        return SHARE if is_divided else STEPS_ARE_READ
    if _once_a_shape(_is_over_the_steps, micro, backward):
        return doubt("it is scaled by a number that equals the micro-batch's share of the step")
    if _once_a_shape(_holds_a_sum, micro, backward):
        return doubt("it is a sum, and not over a number of this micro-batch's items")
    return MEAN


def _once_a_shape(ask: Any, micro: MicroBatch, backward: Backward) -> bool:
    """Numbers are read from the device in the first step, and then only for a new form of loss."""
    shape = tuple(
        (graph.kind_of(term.node), *(graph.kind_of(node) for node, _ in term.scalings))
        for term in backward.terms
    )
    known = micro.run.answers_by_shape
    if micro.run.decision is None or (ask, shape) not in known:
        known[ask, shape] = ask(micro, backward.terms)
    return known[ask, shape]


def _is_undone(micro: MicroBatch, terms: list[graph.Term]) -> bool:
    """Whether the script may have made up for the second division. An extra has any weight."""
    steps = _steps(micro)
    counts = [] if micro.count is None else torch.as_tensor(micro.count).flatten().tolist()[:1]
    cures = [*steps, *(size / count for size in steps for count in counts if count)]
    cures += [size * share for size in steps for share in _shares(micro)]
    counted = [term for term in terms if term.is_sum and term.scalings] or terms
    return all(_is_scaled_by(cures, term.factors()) for term in counted)


def _is_over_the_steps(micro: MicroBatch, terms: list[graph.Term]) -> bool:
    shares = [*(1 / size for size in _steps(micro)), *_shares(micro)]
    return all(_is_scaled_by(shares, _weights(micro, term)[0]) for term in terms)


def _holds_a_sum(micro: MicroBatch, terms: list[graph.Term]) -> bool:
    """Beside a mean, a penalty on the weights is a sum that is meant once a micro-batch."""
    sums = [term for term in terms if term.is_sum and not _weights(micro, term)[1]]
    is_divided = any(
        graph.kind_of(node)[:3] == "Div" for term in sums for node, _ in term.scalings[-1:]
    )
    is_unread = any(math.isnan(factor) for term in terms for factor in term.factors())
    return len(sums) == len(terms) or is_divided or is_unread


def _weights(micro: MicroBatch, term: graph.Term) -> tuple[list[float], bool]:
    """Its factors but for the one that makes a sum a mean, and whether there is such a one."""
    factors = [*term.factors(), *term.inner_factors()]
    if term.is_sum:
        sizes = list(_sizes(micro, term))
        for at in reversed(range(len(factors))):
            if factors[at] and _among(max(1 / factors[at], 1), sizes) and factors[at] != 1:
                return [*factors[:at], *factors[at + 1 :]], True
        return factors, 1 in factors and 1 in sizes
    return factors, False


def _sizes(micro: MicroBatch, term: graph.Term) -> Iterator[float]:
    """The numbers of items that this micro-batch has, by one way of counting or another."""
    shape = list(term.reduced_shape)
    for dimensions in range(1, len(shape) + 1):
        yield float(torch.Size(shape[:dimensions]).numel())
    yield from (max(float(weights.sum()), 1) for weights in term.item_weights())
    if term.is_cross_entropy and graph.saved(term.node, "total_weight") is not None:
        yield max(float(graph.saved(term.node, "total_weight")), 1)
    parts = micro.inputs.values() if hasattr(micro.inputs, "values") else ()
    for part in [micro.labels, *parts]:
        if torch.is_tensor(part) and part.dim() and len(part):
            rows = part.chunk(max(micro.run.trainer.args.n_gpu, 1))
            for seen in (part, *rows[term.replica :][:1]):
                yield len(seen)
                counts = [*labels.counts(seen).tolist(), *labels.counts(seen, ignored=0).tolist()]
                yield from (max(count, 1) for count in counts)


def _steps(micro: MicroBatch) -> set[int]:
    return {micro.run.trainer.args.gradient_accumulation_steps, micro.steps} - {1}


def _shares(micro: MicroBatch) -> list[float]:
    """This micro-batch's part of the step's labels."""
    whole = labels.counts_of(micro.window.batches) if micro.window else None
    if whole is None or micro.labels is None:
        return []
    parts = labels.counts(micro.labels).tolist()
    return [part / count for part in parts for count in whole.tolist() if 0 < part < count]


def _is_scaled_by(numbers: Collection[float], factors: list[float]) -> bool:
    product = 1.0
    for factor in factors:
        product *= factor
    return any(_among(factor, numbers) for factor in [*factors, product])


def _among(number: float, numbers: Iterable[float]) -> bool:
    return any(math.isclose(number, other, rel_tol=_ROUNDING) for other in numbers)
