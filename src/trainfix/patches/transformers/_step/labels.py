"""Count the labels that a loss scores, on their device and without waiting for it."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import torch

from trainfix.patches.transformers._step import graph

IGNORED = -100
_OVER_EVERY_LABEL = ("MseLossB", "BinaryCrossEntropy", "SmoothL1LossB", "HuberLossB")


def labels_of(batch: Any) -> Any:
    labels: Any = batch.get("labels") if hasattr(batch, "get") else None
    return labels if torch.is_tensor(labels) and labels.dim() else None


def counts(labels: Any, ignored: int = IGNORED) -> Any:
    """Two numbers: all the labels, and all but each row's first."""
    counted = labels.ne(ignored)
    return torch.stack([counted.sum(), counted[..., 1:].sum()])


def counts_of(batches: Sequence[Any]) -> Any:
    """None if one has no labels, or if they are of several kinds, as those of several tasks are."""
    each: list[Any] = [labels_of(batch) for batch in batches]
    if any(part is None for part in each) or len({(part.dim(), part.dtype) for part in each}) != 1:
        return None
    return sum(map(counts, each))


class Scored(NamedTuple):
    """What a mean was taken over."""

    count: Any  # one number, or one for each of DataParallel's replicas
    are_the_labels: Any  # with or without the first of each row
    is_shifted: Any

    def among(self, both: Any) -> Any:
        """Of two numbers as `counts` gives them, the one that this loss goes by."""
        both = both.to(self.count.device)
        return torch.where(self.is_shifted, both[1], both[0])


def scored_by(terms: Sequence[graph.Term], labels: Any) -> Scored | None:
    """For a mean over the labels, beside which all else is a weighted extra such as a router's."""
    if len(terms) == 1 and terms[0].is_sum and len(terms[0].scalings) == 1:
        return _of_a_masked_mean(terms[0].scalings[0], labels)
    means = [term for term in terms if not term.scalings]
    if sorted(term.replica or 0 for term in means) != sorted({term.replica or 0 for term in terms}):
        return None
    if any(graph.is_division(node) for term in terms for node, _ in term.scalings):
        return None
    targets = [_target_of(term) for term in sorted(means, key=lambda term: term.replica or 0)]
    if any(target is None for target in targets):
        return None
    parts = [target.to(labels.device).flatten() for target in targets]
    target, both = torch.cat(parts) if len(parts) > 1 else parts[0], counts(labels)
    each = [part.ne(IGNORED).sum() for part in parts]
    count = torch.stack(each) if len(each) > 1 else each[0]
    is_shifted = (count.sum() == both[1]) & (labels.dim() > 1)
    if target.numel() == labels.numel():
        is_shifted &= target.ne(labels.flatten()).any()
    return Scored(count, is_shifted | (count.sum() == both[0]), is_shifted)


def _target_of(mean: graph.Term) -> Any:
    is_known = mean.is_cross_entropy or graph.kind_of(mean.node).startswith(_OVER_EVERY_LABEL)
    if not (is_known and mean.is_mean) or graph.saved(mean.node, "weight") is not None:
        return None
    # Some releases give it unsigned.
    if mean.is_cross_entropy and (mean.node._saved_ignore_index - IGNORED) % 2**64:
        return None
    return graph.saved(mean.node, "target")


def _of_a_masked_mean(scaling: graph.Scaling, labels: Any) -> Scored | None:
    divisor: Any = graph.saved(*scaling) if graph.is_division(scaling[0]) else None
    if not torch.is_tensor(divisor) or divisor.numel() != 1:
        return None
    count, both = divisor.to(labels.device).reshape(()), counts(labels)
    return Scored(count, (both == count).any(), both[0] != count)


def all_of(labels: Any, shifted: bool) -> Scored:
    count = counts(labels)[int(shifted)]
    yes = torch.ones_like(count, dtype=torch.bool)
    return Scored(count, yes, yes & shifted)


def ratio(part: Any, whole: Any, where: Any = True) -> Any:
    """Exactly 1 for equal counts, where the whole is empty, and where `where` is false."""
    whole = whole.to(part.device) if torch.is_tensor(whole) else torch.full_like(part, whole)
    quotient = part.float() / whole.float()
    return torch.where((whole > 0) & where, quotient, torch.ones_like(quotient))
