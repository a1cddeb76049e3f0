"""Keep each row's first label out of Trainer's count, for a loss that is seen not to score it."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, Iterator

import torch

from trainfix.core.declaration import Patch
from trainfix.patches._overrides import override_name
from trainfix.patches.transformers import _alignment
from trainfix.patches.transformers._step import graph
from trainfix.patches.transformers._step.labels import IGNORED, labels_of
from trainfix.patches.transformers._step.run import Run


class FirstLabels:
    """The count is made before the loss is seen. So the first step is a trial, and may undo it."""

    def __init__(self, run: Run, patch: Patch) -> None:
        self._run, self._patch = run, patch
        # Label smoothing takes the place of the head's loss, and may score the labels in place.
        self._is_the_heads = run.is_stock and run.trainer.label_smoother is None
        self._are_unscored: bool | None = True if self._is_the_heads else None
        self._is_count_used: bool | None = None  # until the trial
        self._trial = contextlib.ExitStack()
        run.overrides.callback(self._trial.close)
        self._labels: list[Any] = []  # of the latest window
        self._count: Any = None

    @property
    def are_hidden(self) -> bool:
        return bool(self._are_unscored) and self._patch.is_on()

    def fetch(self, fetch: Callable[[Iterator[Any]], Any], batches: Iterator[Any]) -> Any:
        self._trial.close()
        if self._are_unscored is False:
            return fetch(batches)
        self._labels = []
        with contextlib.ExitStack() as overrides:
            fetched = fetch(map(functools.partial(self._hide, overrides), batches))
        self._count = fetched[1]
        if self._count is not None and self._labels and self._are_unscored:
            if self._is_count_used is None:
                self._begin_the_trial()
            else:
                self._report()
        return fetched

    def _hide(self, overrides: contextlib.ExitStack, batch: Any) -> Any:
        labels = labels_of(batch)
        if labels is None or labels.dim() < 2 or any(labels is label for label in self._labels):
            return batch
        if self._are_unscored is None:
            self._are_unscored = _repeat_the_inputs(labels, batch.get("input_ids"))
        self._labels += [labels, labels[..., 1:]]
        if self.are_hidden:
            overrides.enter_context(
                override_name(batch, "labels", batch.get("shift_labels", self._labels[-1]))
            )
        return batch

    def _begin_the_trial(self) -> None:
        accelerator = self._run.trainer.accelerator
        backward = accelerator.backward

        @functools.wraps(backward)
        def look_first(loss: Any, **options: Any) -> Any:
            if torch.is_tensor(loss) and loss.requires_grad:
                self._judge(graph.terms_of(graph.edge_of(loss)))
            return backward(loss, **options)

        self._trial.enter_context(override_name(vars(accelerator), "backward", look_first))

    def _judge(self, terms: list[graph.Term]) -> None:
        undone = [] if self._is_the_heads else self._to_undo(terms)
        for node, factor in undone if self._patch.is_on() else ():
            graph.scale_at(node, factor)
        if undone:
            self._are_unscored = False
        elif self._is_count_used is None and self._are_unscored:
            self._is_count_used = not all(term.is_mean for term in terms)
            self._report()

    def _to_undo(self, terms: list[graph.Term]) -> list[tuple[Any, float]]:
        """The divisions that were right with Trainer's own count, and what restores each."""
        args, labels = self._run.trainer.args, self._labels[::2]
        ranks = args.world_size if getattr(args, "average_tokens_across_devices", False) else 1
        # The other ranks are taken to have as many: asking them would need all to see the same.
        firsts = int(self._firsts()) * ranks
        count = float(torch.as_tensor(self._count).flatten()[0])
        undone = {}
        for term in terms if firsts else ():
            for (node, _), factor in zip(term.scalings, term.factors()):
                lacking = round(count - 1 / factor) if factor > 0 else -1
                if term.is_sum and lacking == (0 if _scores_the_first(term, labels) else firsts):
                    undone[node] = 1 / (1 + firsts * factor)
        return list(undone.items())

    def _firsts(self) -> Any:
        return sum(labels[..., 0].ne(IGNORED).sum() for labels in self._labels[::2])

    def _report(self) -> None:
        if self._is_count_used and self._run.awaits_a_size(self._patch):
            everything: Any = sum(labels.ne(IGNORED).sum() for labels in self._labels[::2])
            self._run.trigger_if(self._patch, self._firsts() / everything.clamp(min=1), "the loss")


def _repeat_the_inputs(labels: Any, tokens: Any) -> bool | None:
    """Then a causal loss has to shift them. None if there is no label to tell by."""
    seen = _alignment.with_tokens(labels, tokens, IGNORED) if torch.is_tensor(tokens) else None
    if seen is not None and not seen.scored:
        return None
    return seen is not None and seen.repeat > seen.follow


def _scores_the_first(term: graph.Term, labels: list[Any]) -> bool:
    """In place, or because the model has put something before each row."""
    target: Any = graph.saved(term.node, "target") if term.is_cross_entropy else None
    for moved in (label.to(target.device) for label in labels if target is not None):
        has_a_first = moved[..., 0].ne(IGNORED).any()
        if moved.flatten().equal(target.flatten()) or (
            has_a_first and moved[moved != IGNORED].equal(target[target != IGNORED])
        ):
            return True
    return False
