"""Read off autograd's graph what was done to a loss after its last reduction."""

from __future__ import annotations

import collections
import math
from typing import Any, Iterator, NamedTuple, Sequence

import torch

# These change no term's size. The last two are ZeRO-3's hooks on a module's outputs.
_NEUTRAL = ("AddB", "SubB", "NegB", "CloneB", "ToCopyB", "PreBackwardF", "PostBackwardF")
_MEAN_REDUCTION = 1  # as the losses of torch.nn.functional record it
_MOST_NODES = 256


class Term(NamedTuple):
    """One summand of a loss. A number that could not be read is NaN, and so equals nothing."""

    multipliers: tuple[float, ...]
    divisors: tuple[float, ...]  # the last one applied comes first
    is_mean: bool


def terms_of(loss: Any, known: Any) -> Iterator[Term]:
    """`known` is a tensor that may be among the numbers, and that may be read from its device."""
    queue: list[tuple[Any, tuple[float, ...], tuple[float, ...]]] = [(loss.grad_fn, (), ())]
    for _ in range(_MOST_NODES):
        if not queue:
            return
        node, multipliers, divisors = queue.pop()
        kind = type(node).__name__
        inputs = [one for one, _ in getattr(node, "next_functions", ())]
        live = [one for one in inputs if one is not None]
        if kind.startswith(_NEUTRAL):
            queue += [(one, multipliers, divisors) for one in live]
        elif kind.startswith("MulB") and len(live) == 1:
            number = _saved_number(node, "self" if inputs[0] is None else "other", known)
            queue.append((live[0], (*multipliers, number), divisors))
        elif kind.startswith("DivB") and live == inputs[:1]:
            queue.append((live[0], multipliers, (*divisors, _saved_number(node, "other", known))))
        else:
            reduction = getattr(node, "_saved_reduction", None)
            is_mean = kind.startswith("MeanB") or reduction == _MEAN_REDUCTION
            yield Term(multipliers, divisors, is_mean)


def depends_on(loss: Any, parts: Sequence[Any]) -> bool:
    wanted = {(one.grad_fn, one.output_nr) for one in parts if one.grad_fn is not None}
    seen, queue = set(), collections.deque([(loss.grad_fn, loss.output_nr)] if wanted else [])
    while queue:
        node, _ = edge = queue.popleft()
        if edge in wanted:
            return True
        if node is not None and node not in seen:
            seen.add(node)
            queue += node.next_functions
    return False


def _saved_number(node: Any, name: str, known: Any) -> float:
    value: Any = getattr(node, f"_saved_{name}", math.nan)
    if torch.is_tensor(value):
        is_known = torch.is_tensor(known) and value.data_ptr() == known.data_ptr()
        if value.numel() != 1 or not (is_known or value.device.type == "cpu"):
            return math.nan  # reading it would wait for the device
    return float(value)
