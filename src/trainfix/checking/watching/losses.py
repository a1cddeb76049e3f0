"""The weight of each token or row, read from the gradients of torch's own loss functions.

It looks only at autograd's nodes, and unpacks no saved tensor: that could start a recomputation.
"""

from __future__ import annotations

import collections
import re
from typing import Any, Callable, Iterator, NamedTuple

import torch

from trainfix.checking.records import LossTerm
from trainfix.checking.watching.hooks import Hooks
from trainfix.checking.watching.sampling import Sample, Sampler, is_plain

_BY_LABEL = re.compile(r"NllLoss(2D)?Backward")
_BY_ROW = re.compile(r"(Mse|SmoothL1|Huber|L1)LossBackward|BinaryCrossEntropy(WithLogits)?Backward")
_RESHAPES = re.compile(
    r"((Unsafe)?View|Reshape(Alias)?|Alias|Clone|ToCopy|Slice|T|Transpose|Permute|(Uns|S)queeze)"
    r"Backward\d"
)
_ACTIVATION = re.compile(r"(LogSoftmax|Softmax|Sigmoid)Backward|(Addmm|Mm|Convolution)Backward")
_MEAN = 1  # of torch's reductions; 0 is none
_KEPT_INPUTS, _MOST_TOKENS, _FEWEST_LABELS = 8, 2**16, 8


def is_loss(kind: str) -> bool:
    return bool(_BY_LABEL.match(kind) or _BY_ROW.match(kind))


class Input(NamedTuple):
    ids: Any
    weight: int  # the id of the embedding's
    padding_idx: int | None


class Alignment(NamedTuple):
    """A loss's labels, laid over an embedding's input."""

    source: Input
    axis: int  # along which its texts run
    shift: int
    labels: Any  # a row for each text; -1 where none is scored
    figures: Sample  # the labels compared, and those that differ

    def by_row(self, like_the_ids: Any) -> Any:
        return like_the_ids if self.axis else like_the_ids.t()


class Inputs:
    """The token ids that embeddings were given since the last backward call."""

    def __init__(self, hooks: Hooks) -> None:
        self._recent: collections.deque[Input] = collections.deque(maxlen=_KEPT_INPUTS)
        hooks.before_call(torch.nn.Embedding, self._note)

    def _note(self, embedding: Any, args: tuple[Any, ...]) -> None:
        ids: Any = args[0] if args else None
        if type(ids) is torch.Tensor and ids.dim() == 2 and ids.numel() <= _MOST_TOKENS:
            weight = embedding._parameters.get("weight")
            self._recent.append(Input(ids, id(weight), embedding.padding_idx))

    def take(self) -> list[Input]:
        taken = list(self._recent)
        self._recent.clear()
        return taken


class LossNode:
    """One node of a backward call."""

    def __init__(self, node: Any, sampler: Sampler, inputs: list[Input]) -> None:
        self.node, self._sampler, self._inputs = node, sampler, inputs
        self._is_by_label = bool(_BY_LABEL.match(type(node).__name__))
        self._reduction = getattr(node, "_saved_reduction", 0)
        self._figures: Sample | None = None
        self.alignments: list[Alignment] = []
        self.keeps_labels = False  # in its alignments, with the ids
        self._activations, self._expanded = _activations_before(node), _expanded_size(node)
        self._rows = self._broadcast_rows = 0
        self.factor: Callable[[], float] = lambda: 1.0  # that hooks further down put on it

    def note(self, passed_on: tuple[Any, ...], given: tuple[Any, ...]) -> None:
        gradient: Any = next((value for value in passed_on if value is not None), None)
        if not is_plain(gradient) or not gradient.numel():
            return
        if self._is_by_label and gradient.dim() > 1:
            negated, labels = gradient.detach().min(dim=1)
            self._note_labels(negated, labels, given[0].detach().min() > 0)
        elif self._reduction and not self._is_by_label:
            self._figures, self._rows = self._sampler.number(given[0]), gradient.numel()
            if self._expanded > 1 and gradient.shape == (self._expanded, self._expanded):
                self._broadcast_rows = self._expanded

    def _note_labels(self, negated: Any, labels: Any, has_weight: Any) -> None:
        """A row of the gradient is zero, but for minus the token's weight at its label."""
        weights, labels = -negated.flatten().float(), labels.flatten()
        counts = weights > 0
        labels = labels.masked_fill(~counts, -1)
        least = weights.masked_fill(~counts, float("inf")).min()
        places = torch.arange(1, len(labels) + 1, device=labels.device)
        checksum = (labels * places).sum() % 2**20
        figures = [counts.sum(), weights.sum(), least, weights.max(), checksum, has_weight]
        self._figures = self._sampler.keep(torch.stack([figure.float() for figure in figures]))
        for source in self._inputs:
            ids = source.ids.to(labels.device, copy=self.keeps_labels)
            kept = source._replace(ids=ids if self.keeps_labels else None)
            self.alignments += [
                Alignment(
                    kept,
                    axis,
                    shift,
                    rows if self.keeps_labels else None,
                    self._sampler.keep(match),
                )
                for axis, shift, rows, match in _matches(labels, ids)
            ]
        self._inputs = []

    def matching(self) -> list[Alignment]:
        """Once the samples are read."""
        return [
            alignment
            for alignment in self.alignments
            if alignment.figures.values[0] >= _FEWEST_LABELS and not alignment.figures.values[1]
        ]

    def term(self, scale: float) -> LossTerm | None:
        """Once the samples are read."""
        is_mean, factor = self._reduction == _MEAN, self.factor() / scale
        if self._figures is None:
            return None
        if not self._is_by_label:
            each = self._figures.values[0] * factor / (self._rows if is_mean else 1)
            term = LossTerm(is_mean, self._rows, each * self._rows, each, each)
            term.activations, term.broadcast_rows = self._activations, self._broadcast_rows
            return term
        count, total, least, most, labels, has_weight = self._figures.values
        shifts = sorted({alignment.shift for alignment in self.matching()})
        weights = (total * factor, least * factor, most * factor)
        is_unlabelled = bool(has_weight) and total == 0
        return LossTerm(is_mean, count, *weights, labels, shifts, is_unlabelled, self._activations)


def _activations_before(loss: Any) -> list[str]:
    """The last two, if only reshaping lies between them. A linear layer ends the list."""
    kind = type(loss).__name__
    if not kind.startswith(("Nll", "BinaryCrossEntropy")):
        return []
    found, node = ["Sigmoid"] * ("WithLogits" in kind), loss.next_functions[0][0]
    while node is not None and len(found) < 2 and "Linear" not in found:
        match = _ACTIVATION.match(type(node).__name__)
        if not match and not _RESHAPES.match(type(node).__name__):
            break
        found += [match.group(1) or "Linear"] if match else []
        node = node.next_functions[0][0]
    return found


def _expanded_size(loss: Any) -> int:
    """How many predictions there were, if they were expanded on their way into the loss."""
    node = loss.next_functions[0][0]
    if type(node).__name__ != "ExpandBackward0":
        return 0
    sizes = getattr(node, "_saved_self_sym_sizes", None) or getattr(node, "_saved_self_sizes", ())
    return int(torch.Size(sizes).numel())


def _matches(labels: Any, ids: Any) -> Iterator[tuple[int, int, Any, Any]]:
    """Each axis and shift, with the labels by row, and how many were compared and differ."""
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
            yield axis, shift, shaped, torch.stack([compared, differing])
