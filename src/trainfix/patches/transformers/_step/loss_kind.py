"""Tell whether a loss is one micro-batch's mean or its share of the step, by what the run does."""

from __future__ import annotations

import math
from typing import Any, Callable, Sequence

import torch

from trainfix.core.errors import describe
from trainfix.patches.transformers._step import graph, labels, origin, sizes
from trainfix.patches.transformers._step.micro_batch import Backward, MicroBatch
from trainfix.patches.transformers._step.plan import Kind, Verdict, doubt
from trainfix.patches.transformers._step.run import COUNT, Run
from trainfix.patches.transformers._step.sizes import among, product

MEAN, SHARE = Verdict(Kind.MEAN), Verdict(Kind.SHARE)
OVER_THE_COUNT = Verdict(Kind.SHARE, uses_the_count=True)
STEPS_ARE_READ = doubt("your code reads the accumulation steps, but not to divide the loss")
_OUT_OF_SIGHT = doubt("it is computed in compiled code")
_SCALED_DOWN = doubt("it is scaled down, perhaps by the number of micro-batches or of ranks")
# There are at least two micro-batches or ranks, so a cure of the user's own halves or doubles.
_MOST_OF_A_SHARE, _LEAST_UNDONE = 0.51, 1.5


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


def among_gpus(micro: MicroBatch, backward: Backward, declared: Verdict) -> Verdict:
    """A declared share says nothing of DataParallel's replicas, so that is read off the loss."""
    run = micro.run
    if declared.kind is not Kind.SHARE or run.trainer.args.n_gpu <= 1:
        return declared
    if run.decision is not None:
        return run.decision if run.decision.kind is Kind.SHARE else declared
    verdict = OVER_THE_COUNT if _keeps_the_count(micro, backward.terms) else SHARE
    if _suits_the_gpus(micro, backward._replace(given=backward.given.to(verdict))):
        return SHARE._replace(suits_the_gpus=True)
    return verdict


def by_evidence(micro: MicroBatch, backward: Backward) -> Verdict:
    try:
        return _by_evidence(micro, backward)
    except Exception as error:  # looking must not stop a run that works
        return doubt(f"it cannot be read ({describe(error)})")


def _by_evidence(micro: MicroBatch, backward: Backward) -> Verdict:
    is_stock = backward.is_trainers and micro.has_stock_loss and not micro.run.has_own_hooks
    given = backward.given
    if math.isnan(given.trainer):
        return doubt("it is scaled on its way to the backward")
    hooks = getattr(micro.loss, "_backward_hooks", None) or {}  # DeepSpeed puts its own there
    if not is_stock and not origin.is_librarys(*hooks.values()):
        return doubt("a hook changes its gradient")
    if given.is_divided:  # so upstream takes it for a mean
        verdict = MEAN
    elif graph.reaches(backward.edge, micro.count_watch.nodes):
        verdict = OVER_THE_COUNT
    elif is_stock:
        verdict = _of_a_stock_loss(micro, backward.terms)
    else:
        verdict = _of_the_users(micro, backward)
    if verdict.kind is Kind.MEAN and math.isnan(given.ranks):
        return doubt("Trainer multiplies only a part of it by the number of ranks")
    is_split = len({term.replica is None for term in backward.terms}) > 1
    if verdict.uses_the_count and is_split and given.over_the_count != 1:
        return doubt("DataParallel's replicas compute only a part of it")
    if verdict.uses_the_count and math.isnan(given.over_the_count):
        return _OUT_OF_SIGHT
    given = given.to(verdict)
    backward, is_share = backward._replace(given=given), verdict.kind is Kind.SHARE
    is_divided_again = (is_share or given.is_divided) and given.backend < 1 and given.trainer <= 1
    if not is_stock and (is_divided_again or (is_share and given.surplus != 1)):
        return _once_a_shape(_doubt_of_a_cure, micro, backward) or verdict
    return verdict


def has_own_backward(run: Run) -> bool:
    """Whether the script has replaced a function that scales the loss, perhaps to cure it."""
    accelerator = run.trainer.accelerator
    owners = accelerator, getattr(accelerator, "deepspeed_engine_wrapped", None), run.engine
    return not origin.is_librarys(*(getattr(owner, "backward", None) for owner in owners))


def _of_a_stock_loss(micro: MicroBatch, terms: Sequence[graph.Term]) -> Verdict:
    if all(term.is_mean for term in terms):
        return MEAN
    if all(term.is_sum and not term.scalings for term in terms):
        return SHARE  # such losses add up to the whole batch's
    if micro.count_watch.is_lost or micro.count_watch.nodes:
        return OVER_THE_COUNT
    is_given = micro.count is not None and micro.run.trainer.model_accepts_loss_kwargs
    if not is_given or (micro.is_watched and not any(term.is_compiled for term in terms)):
        return MEAN
    return OVER_THE_COUNT if _keeps_the_count(micro, terms) else _OUT_OF_SIGHT


def _of_the_users(micro: MicroBatch, backward: Backward) -> Verdict:
    terms, watch = backward.terms, micro.count_watch
    is_hidden = not micro.is_watched or any(term.is_compiled for term in terms)
    if is_hidden or watch.is_lost or watch.nodes:
        if _keeps_the_count(micro, terms):
            return OVER_THE_COUNT
        if is_hidden:
            return _OUT_OF_SIGHT
        # Only torch's own loss functions leave no room for a number to hide in, and what scales
        # a sum may be made from the count, even if it happens to equal a number of items.
        is_plain = all(t.is_loss_function and not (t.is_sum and t.scalings) for t in terms)
        if watch.nodes or not is_plain:
            return doubt(f"your code uses `{COUNT}`, but is not seen to divide the loss by it")
    if micro.are_steps_read:
        return _once_a_shape(_by_the_steps, micro, backward) or STEPS_ARE_READ
    return _once_a_shape(_doubt_of_a_mean, micro, backward) or MEAN


def _once_a_shape(
    ask: Callable[[MicroBatch, Backward], Verdict | None], micro: MicroBatch, backward: Backward
) -> Verdict | None:
    """Numbers are read from the device in the first step, and then only for a new form of loss."""
    shape = tuple(
        (graph.kind_of(term.node), *(graph.kind_of(node) for node, _ in term.scalings))
        for term in backward.terms
    )
    known = micro.run.verdicts_by_shape
    if micro.run.decision is None or (ask, shape) not in known:
        known[ask, shape] = ask(micro, backward)
    return known[ask, shape]


def _keeps_the_count(micro: MicroBatch, terms: Sequence[graph.Term]) -> bool:
    """For its backward, as a loss that was divided by it has to."""
    if micro.count is None:
        return False
    count, kept = _as_number(micro.count), []
    for term in terms:
        kept += [1 / factor for factor in term.factors() if factor]
        saved = () if graph.is_offloading() else getattr(term.node, "saved_tensors", ())
        kept += [float(part) for part in saved if torch.is_tensor(part) and part.numel() == 1]
    return among(count, kept)


def _by_the_steps(micro: MicroBatch, backward: Backward) -> Verdict | None:
    """For code that has read them. Two weights of 0.5 are no division by two steps."""
    dividing = [_nodes_that_scale_by(_shares(micro), term) for term in backward.terms]
    is_one_node = all(dividing) and len({nodes[0] for nodes in dividing}) == 1
    are_divisions = all(any(map(graph.is_division, nodes)) for nodes in dividing)
    return SHARE if is_one_node or are_divisions else None


def _doubt_of_a_mean(micro: MicroBatch, backward: Backward) -> Verdict | None:
    """None if the terms are seen to add up to a whole mean over this micro-batch."""
    terms = sizes.weighted(micro, backward.terms)
    if micro.run.decision and not any(term.weight for term in terms):  # an empty batch
        return None
    means = [term for term in terms if not term.is_sum]
    for summed in (each.term for each in terms if each.is_sum):
        # Beside a mean, a small multiple of a sum is a penalty, and meant once a micro-batch.
        is_divided = any(graph.is_division(node) for node, _ in summed.scalings[-1:])
        if is_divided or summed.is_loss_function or not means:
            return doubt("it is a sum, and not over a number of this micro-batch's items")
    # Beside a whole mean, an extra's weight may equal a share by chance.
    has_extras = len(terms) > 1 and any(each.weight == 1 for each in means)
    for term, factors, _ in terms:
        if any(among(factor, _shares(micro)) for factor in (*factors, *term.inner_factors())):
            is_divided = any(map(graph.is_division, _nodes_that_scale_by(_shares(micro), term)))
            if is_divided or not has_extras:
                return _SCALED_DOWN
    replicas = len({term.replica for term in backward.terms})
    is_whole = sum(term.weight for term in means) / replicas > _MOST_OF_A_SHARE
    return None if is_whole else _SCALED_DOWN


def _doubt_of_a_cure(micro: MicroBatch, backward: Backward) -> Verdict | None:
    """If the script may have made up for the release already. An extra term has any weight."""
    given, trainer = backward.given, micro.run.trainer
    counted = [term for term in backward.terms if term.is_sum and term.scalings]
    cures = [1 / share for share in _shares(micro)]
    is_cured = all(_nodes_that_scale_by(cures, term) for term in counted or backward.terms)
    is_cured |= _suits_the_gpus(micro, backward)
    if counted and micro.count is not None and not given.is_divided:
        is_across = getattr(trainer.args, "average_tokens_across_devices", False)
        ranks = trainer.accelerator.num_processes if is_across else 1
        count = _as_number(micro.count)
        own = labels.counts_of(micro.window.batches) if micro.window else None
        if own is not None and not micro.run.has_stock_count:
            count = float(own[0]) * ranks
        replicas = len({term.replica for term in counted})
        counts = [count / replicas / (1 if term.is_times_ranks else ranks) for term in counted]
        weights = [product(term.factors()) * by for term, by in zip(counted, counts)]
        is_cured |= min(weights) >= _LEAST_UNDONE and not _has_its_share(micro, counted, counts)
    return doubt("its scale may make up for this release already") if is_cured else None


def _suits_the_gpus(micro: MicroBatch, backward: Backward) -> bool:
    """Whether the script adds the replicas up, or scales the loss or the count by their number."""
    surplus, terms = backward.given.surplus, backward.terms
    counted = [term for term in terms if term.is_sum and term.scalings]
    if surplus == 1:
        return False
    if surplus < 1 and any(term.is_added_up and term.replica is not None for term in terms):
        return True
    if all(_nodes_that_scale_by([1 / surplus], term) for term in counted or terms):
        return True
    if not counted or micro.count is None:
        return False
    weights = [_weight_over_the_count(term, micro.count) for term in counted]
    return min(weights) >= _LEAST_UNDONE if surplus < 1 else sum(weights) <= _MOST_OF_A_SHARE


def _weight_over_the_count(term: graph.Term, count: Any) -> float:
    factors = term.factors()
    for at, (node, name) in enumerate(term.scalings):  # the count may have a row for each GPU
        number = graph.saved(node, name)
        if torch.is_tensor(number) and number.shape == getattr(count, "shape", None):
            first = _as_number(number)
            factors[at] = 1 / first if first and graph.is_division(node) else first
    return product(factors) * _as_number(count)


def _has_its_share(micro: MicroBatch, terms: Sequence[graph.Term], counts: list[float]) -> bool:
    """Whether a mean, perhaps over fewer items, is weighed by the micro-batch's labels."""
    own = () if micro.labels is None else labels.counts(micro.labels).tolist()
    pairs = zip(sizes.weighted(micro, terms), counts)
    return any(not term.is_sum and among(term.weight * count, own) for term, count in pairs)


def _nodes_that_scale_by(numbers: Sequence[float], term: graph.Term) -> list[Any]:
    pairs = zip(term.scalings, term.factors())
    return [node for (node, _), factor in pairs if among(factor, numbers)]


def _shares(micro: MicroBatch) -> list[float]:
    steps = {micro.run.trainer.args.gradient_accumulation_steps, micro.steps}
    return [1 / size for size in steps if size != 1]


def _as_number(count: Any) -> float:
    """DataParallel has a copy for each replica."""
    return float(torch.as_tensor(count).flatten()[0])
