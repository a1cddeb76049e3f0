"""What a next-token loss scores in each row, and whether it depends on the token it predicts."""

from __future__ import annotations

import collections
import statistics
from functools import partial
from typing import Any, Sequence

from trainfix.checking.events import Texts
from trainfix.checking.watching.backward import Graph, nodes_from
from trainfix.checking.watching.hooks import Hooks
from trainfix.checking.watching.losses import Alignment
from trainfix.checking.watching.sampling import is_plain

_READ_TOKENS = 2**13
_SHORTEST_RUN = 3  # a text may end in two EOS tokens


class TextsOfPass:
    def __init__(self, graph: Graph, hooks: Hooks) -> None:
        self._losses = list(graph.call.losses)
        # For each call of an embedding: its weight's id, and the gradient's norm at each token.
        self._norms: list[tuple[int, Any]] = []
        for loss in self._losses:
            loss.keeps_labels = True
        embeddings = [node for node in graph.nodes if type(node).__name__ == "EmbeddingBackward0"]
        if len(self._losses) != 1 or not embeddings:
            return
        # Another term, such as a router's, may well depend on every token.
        bypassing = nodes_from((root.grad_fn for root in graph.roots), self._losses[0].node)
        if set(embeddings).isdisjoint(bypassing):
            for node in embeddings:
                weight = getattr(node.next_functions[0][0], "variable", None)
                note = hooks.safe(partial(self._note, id(weight)))
                graph.call.undo.callback(node.register_hook(note).remove)

    def _note(self, weight: int, _: Any, given: tuple[Any, ...]) -> None:
        if is_plain(given[0]) and given[0].dim() == 3:
            self._norms.append((weight, given[0].detach().norm(dim=2)))

    def records(self) -> list[Texts]:
        """Once the samples are read."""
        records = []
        for loss in self._losses:
            found = loss.matching()
            shifted = [alignment for alignment in found if alignment.shift == 1]
            if shifted and not any(alignment.shift == 2 for alignment in found):
                texts = _texts_of(shifted[-1])
                texts.is_fed_labels = found[-1].shift == 0
                # An autoencoder's encoder is given the text too.
                texts.leak = self._leak(shifted[0]) if len(found) == 1 else None
                records.append(texts)
        return records

    def _leak(self, alignment: Alignment) -> float | None:
        """No label follows the last token that is predicted, so a causal loss ignores it."""
        source = alignment.source
        norms = [
            norm
            for weight, norm in self._norms
            if weight == source.weight and norm.shape == source.ids.shape
        ]
        if len(norms) != 1:
            return None
        leaks = []
        for labels, row in zip(_rows(alignment.labels), _rows(alignment.by_row(norms[0]))):
            last = max((at for at, label in enumerate(labels) if label >= 0), default=len(row))
            if last + 1 < len(row) and row[last] > 0:
                leaks.append(row[last + 1] / row[last])
        return statistics.median(leaks) if leaks else None


def _rows(tensor: Any) -> Any:
    return tensor[: max(_READ_TOKENS // tensor.shape[1], 2)].tolist()


def _run(tokens: Sequence[int], token: int | None) -> int:
    """How many of the first tokens are that one."""
    return next((at for at, other in enumerate(tokens) if other != token), len(tokens))


def _texts_of(alignment: Alignment) -> Texts:
    rows = list(zip(_rows(alignment.by_row(alignment.source.ids)), _rows(alignment.labels)))
    ends = [tokens for ids, _ in rows for tokens in (ids, ids[::-1])]
    runs = collections.Counter(end[0] for end in ends if _run(end, end[0]) >= _SHORTEST_RUN)
    pad = max(runs, key=runs.__getitem__, default=None)
    texts = Texts(0, pad, pad is not None and pad == alignment.source.padding_idx)
    for ids, labels in rows:
        scored = [label for label in labels if label >= 0]
        texts.scored += len(scored)
        texts.scores_pad_token |= pad in scored
        left, right = _run(ids, pad), _run(ids[::-1], pad)
        text = ids[left : len(ids) - right]
        texts.is_also_text |= any(
            pad == token == following for token, following in zip(text, text[1:])
        )
        if text:
            texts.scored_padding += labels[:left].count(pad) if left >= _SHORTEST_RUN else 0
            tail = labels[len(ids) - right :]
            texts.scored_padding += tail.count(pad) if right >= _SHORTEST_RUN else 0
            texts.last_labels += scored[-1:] if right else []
    return texts
