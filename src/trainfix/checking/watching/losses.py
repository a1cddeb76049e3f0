"""The weight of each token or row, read from the gradients of torch's own loss functions.

It looks only at autograd's nodes, and unpacks no saved tensor: that could start a recomputation.
"""

from __future__ import annotations

import collections
import re
from typing import Any, Callable

import torch

from trainfix.checking.records import LossTerm
from trainfix.checking.watching.hooks import Hooks
from trainfix.checking.watching.sampling import Sample, Sampler, is_plain

_BY_LABEL = re.compile(r"NllLoss(2D)?Backward")
_BY_ROW = re.compile(r"(Mse|SmoothL1|Huber|L1)LossBackward|BinaryCrossEntropy(WithLogits)?Backward")
_MEAN = 1  # of torch's reductions; 0 is none
_KEPT_INPUTS, _MOST_TOKENS, _FEWEST_LABELS = 8, 2**16, 8


def is_loss(kind: str) -> bool:
    return bool(_BY_LABEL.match(kind) or _BY_ROW.match(kind))


class Inputs:
    """The token ids that embeddings were given since the last backward call."""

    def __init__(self, hooks: Hooks) -> None:
        self._recent: collections.deque[Any] = collections.deque(maxlen=_KEPT_INPUTS)
        hooks.before_call(torch.nn.Embedding, self._note)

    def _note(self, _: Any, args: tuple[Any, ...]) -> None:
        ids: Any = args[0] if args else None
        if type(ids) is torch.Tensor and ids.dim() == 2 and ids.numel() <= _MOST_TOKENS:
            self._recent.append(ids)

    def take(self) -> list[Any]:
        taken = list(self._recent)
        self._recent.clear()
        return taken


class LossNode:
    """One node of a backward call."""

    def __init__(self, node: Any, sampler: Sampler, inputs: list[Any]) -> None:
        self.node, self._sampler, self._inputs = node, sampler, inputs
        self._is_by_label = bool(_BY_LABEL.match(type(node).__name__))
        self._reduction = getattr(node, "_saved_reduction", 0)
        self._figures: Sample | None = None
        self._matches: list[Sample] = []
        self._rows = 0
        self.factor: Callable[[], float] = lambda: 1.0  # that hooks further down put on it

    def note(self, passed_on: tuple[Any, ...], given: tuple[Any, ...]) -> None:
        gradient: Any = next((value for value in passed_on if value is not None), None)
        if not is_plain(gradient) or not gradient.numel():
            return
        if self._is_by_label and gradient.dim() > 1:
            self._note_labels(*gradient.detach().min(dim=1))
        elif self._reduction and not self._is_by_label:
            self._figures, self._rows = self._sampler.number(given[0]), gradient.numel()

    def _note_labels(self, negated: Any, labels: Any) -> None:
        """A row of the gradient is zero, but for minus the token's weight at its label."""
        weights, labels = -negated.flatten().float(), labels.flatten()
        counts = weights > 0
        labels = labels.masked_fill(~counts, -1)
        least = weights.masked_fill(~counts, float("inf")).min()
        places = torch.arange(1, len(labels) + 1, device=labels.device)
        checksum = (labels * places).sum() % 2**20
        figures = [counts.sum(), weights.sum(), least, weights.max(), checksum]
        self._figures = self._sampler.keep(torch.stack([figure.float() for figure in figures]))
        for ids in (tensor for tensor in self._inputs if tensor.device == labels.device):
            self._matches += map(self._sampler.keep, _matches(labels, ids))
        self._inputs = []

    def term(self, scale: float) -> LossTerm | None:
        """Once the samples are read."""
        is_mean, factor = self._reduction == _MEAN, self.factor() / scale
        if self._figures is None:
            return None
        if not self._is_by_label:
            each = self._figures.values[0] * factor / (self._rows if is_mean else 1)
            return LossTerm(is_mean, self._rows, each * self._rows, each, each)
        count, total, least, most, labels = self._figures.values
        figures = (match.values for match in self._matches)
        shifts = {
            int(figure[0]) for figure in figures if figure[1] >= _FEWEST_LABELS and not figure[2]
        }
        weights = (total * factor, least * factor, most * factor)
        return LossTerm(is_mean, count, *weights, labels, sorted(shifts))


def _matches(labels: Any, ids: Any) -> list[Any]:
    """For each shift, along either axis: itself, the labels compared, and those that differ."""
    found = []
    for axis in (0, 1):
        rows, length = ids.shape[1 - axis], ids.shape[axis]
        kept, rest = divmod(len(labels), rows or 1)
        if rest or not length - 2 <= kept <= length or length < 3:
            continue
        shaped = labels.view(rows, kept) if axis else labels.view(kept, rows).t()
        for shift in range(3):
            inputs = (ids if axis else ids.t())[:, shift : shift + kept]
            wanted = shaped[:, : inputs.shape[1]]
            compared = (wanted >= 0).sum()
            differing = ((wanted != inputs) & (wanted >= 0)).sum()
            found.append(torch.stack([compared * 0 + shift, compared, differing]))
    return found
