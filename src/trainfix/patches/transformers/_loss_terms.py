"""Read off autograd's graph what was done to a loss after its last reduction."""

from __future__ import annotations

import collections
import functools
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

    @property
    def is_plain_mean(self) -> bool:
        return self.is_mean and not self.multipliers and not self.divisors


def terms_of(loss: Any, known: Any, from_device: bool = False) -> Iterator[Term]:
    """`known` is a tensor that may be among the numbers, and that may be read from its device.

    from_device: so may any other.
    """
    read = functools.partial(_saved_number, known=known, from_device=from_device)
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
            number = read(node, "self" if inputs[0] is None else "other")
            queue.append((live[0], (*multipliers, number), divisors))
        elif kind.startswith("DivB") and live == inputs[:1]:
            queue.append((live[0], multipliers, (*divisors, read(node, "other"))))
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


def among(number: float, numbers: Sequence[float]) -> bool:
    return any(math.isclose(number, one, rel_tol=1e-6) for one in numbers)


def _saved_number(node: Any, name: str, known: Any, from_device: bool) -> float:
    value: Any = getattr(node, f"_saved_{name}", math.nan)
    if torch.is_tensor(value):
        is_known = torch.is_tensor(known) and value.data_ptr() == known.data_ptr()
        if value.numel() != 1 or not (is_known or from_device or value.device.type == "cpu"):
            return math.nan  # reading it would wait for the device
    return float(value)
