"""Tell from a batch whether its labels repeat its inputs, or have been shifted already."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple


class Alignment(NamedTuple):
    """Numbers of labels."""

    scored: int
    at_the_end: int  # in the last column, which has no next input
    repeat: int  # that are the input at their own position
    follow: int  # that are the next input


def with_tokens(labels: Any, tokens: Any, ignored: int) -> Alignment | None:
    if labels.shape != tokens.shape:
        return None
    tokens = tokens.to(labels.device)
    return _count(labels != ignored, lambda at, to: labels[..., at] == tokens[..., to])


def with_embeddings(labels: Any, embeddings: Any, model: Any, ignored: int) -> Alignment | None:
    """None where the model's table is not at hand, as when it is sharded."""
    import torch

    try:
        table = model.get_input_embeddings().weight
    except (AttributeError, NotImplementedError):
        return None
    is_whole = type(table) is torch.nn.Parameter and table.dim() == 2 and not table.is_meta
    if not is_whole or embeddings.shape != (*labels.shape, table.shape[1]):
        return None
    # Not by calling the layer, whose hooks may draw random numbers.
    rows = table.detach()[labels.to(table.device).clamp(0, len(table) - 1)]
    given = embeddings.detach().to(table.device)

    def is_same(at: slice, to: slice) -> Any:
        """By direction, as some models scale their embeddings."""
        pair = rows[..., at, :].float(), given[..., to, :].float()
        return torch.cosine_similarity(*pair, dim=-1).to(labels.device) > 0.999

    return _count(labels != ignored, is_same)


def _count(scored: Any, is_same: Callable[[slice, slice], Any]) -> Alignment:
    import torch

    repeat = is_same(slice(None), slice(None)) & scored
    follow = is_same(slice(-1), slice(1, None)) & scored[..., :-1]
    counts = [flags.sum() for flags in (scored, scored[..., -1:], repeat, follow)]
    return Alignment(*torch.stack(counts).tolist())
