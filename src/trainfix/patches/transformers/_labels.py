"""Count the labels that a loss scores, on their device and without waiting for it."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import torch

from trainfix.patches.transformers import _means

IGNORED = -100
_OVER_EVERY_LABEL = ("MseLossB", "BinaryCrossEntropy", "SmoothL1LossB", "HuberLossB")


def labels_of(batch: Any) -> Any:
    labels: Any = batch.get("labels") if hasattr(batch, "get") else None
    return labels if torch.is_tensor(labels) and labels.dim() else None


def counts_of(batches: Sequence[Any]) -> Any:
    """Two numbers: all their labels, and all but each row's first.

    None if one has no labels, or if they are of several kinds, as those of several tasks are.
    """
    each = [labels_of(batch) for batch in batches]
    if any(one is None for one in each) or len({(one.dim(), one.dtype) for one in each}) > 1:
        return None
    return sum(map(_counts, each))


def _counts(labels: Any) -> Any:
    counted = labels.ne(IGNORED) if labels.dtype == torch.long else torch.ones_like(labels).bool()
    return torch.stack([counted.sum(), counted[..., 1:].sum()])


class Scored(NamedTuple):
    """What a mean was taken over."""

    count: Any
    are_the_labels: Any  # with or without the first of each row
    is_shifted: Any

    def among(self, counts: Any) -> Any:
        """Of two numbers as `counts_of` gives them, the one that this loss goes by."""
        counts = counts.to(self.count.device)
        return torch.where(self.is_shifted, counts[1], counts[0])


def scored_by(mean: _means.Summand, labels: Any) -> Scored | None:
    is_over_all = _means.kind_of(mean.node).startswith(_OVER_EVERY_LABEL)
    target = _means.saved(mean.node, "target") if is_over_all or mean.is_cross_entropy else None
    if target is None or _means.saved(mean.node, "weight") is not None:
        return None
    if is_over_all:
        return all_of(labels, shifted=False) if target.numel() == labels.numel() else None
    if (mean.node._saved_ignore_index - IGNORED) % 2**64:  # some releases give it unsigned
        return None
    counts, count = _counts(labels).to(labels.device), target.ne(IGNORED).sum().to(labels.device)
    is_shifted = (count == counts[1]) & (labels.dim() > 1)
    if target.numel() == labels.numel():
        is_shifted &= target.to(labels.device).flatten().ne(labels.flatten()).any()
    return Scored(count, is_shifted | (count == counts[0]), is_shifted)


def all_of(labels: Any, shifted: bool) -> Scored:
    count = _counts(labels)[int(shifted)]
    yes = torch.ones_like(count, dtype=torch.bool)
    return Scored(count, yes, yes & shifted)


def ratio(part: Any, whole: Any, where: Any = True) -> Any:
    """Exactly 1 for equal counts, where the whole is empty, and where `where` is false."""
    whole = whole.to(part.device) if torch.is_tensor(whole) else torch.full_like(part, whole)
    quotient = part.float() / whole.float()
    return torch.where((whole > 0) & where, quotient, torch.ones_like(quotient))
