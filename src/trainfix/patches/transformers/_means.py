"""Read off autograd's graph whether a loss is a mean, and by what it was scaled since."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Sequence

import torch

# These change no term's size. The last two are ZeRO-3's hooks on a module's outputs.
_NEUTRAL = ("AddB", "SubB", "NegB", "CloneB", "ToCopyB", "PreBackwardF", "PostBackwardF")
_MEAN_REDUCTION, _SUM_REDUCTION = 1, 2  # as the losses of torch.nn.functional record them
_MOST_NODES = 256


class Summand(NamedTuple):
    node: Any  # its last reduction, or whatever else hides what came before
    scalings: tuple[tuple[Any, str], ...]  # each a node, and the name of the number that it saved
    is_times_ranks: bool

    @property
    def is_mean(self) -> bool:
        reduction = getattr(self.node, "_saved_reduction", None)
        return kind_of(self.node).startswith("MeanB") or reduction == _MEAN_REDUCTION

    @property
    def is_sum(self) -> bool:
        reduction = getattr(self.node, "_saved_reduction", None)
        return kind_of(self.node).startswith("SumB") or reduction == _SUM_REDUCTION

    @property
    def is_plain_mean(self) -> bool:
        return self.is_mean and not self.scalings

    @property
    def is_cross_entropy(self) -> bool:
        return kind_of(self.node).startswith("NllLoss")

    @property
    def may_hide_a_factor(self) -> bool:
        """In what a sum is divided by, or in a number that cannot be read."""
        return bool(self.scalings) and (not self.is_mean or any(map(math.isnan, self.factors())))

    def is_over(self, count: Any) -> bool:
        """Whether it is a sum that was divided by this number, or by this very tensor."""
        if isinstance(count, int):
            return count > 0 and not self.is_mean and self.has_factor(1 / count)
        divisors = [saved(*one) for one in self.scalings if kind_of(one[0]).startswith("Div")]
        tensors = filter(torch.is_tensor, divisors if torch.is_tensor(count) else ())
        return not self.is_mean and any(one.data_ptr() == count.data_ptr() for one in tensors)

    def has_factor(self, number: float, as_a_mean: bool = False) -> bool:
        """as_a_mean: leave out the number that first scales a sum."""
        factors = self.factors()[: -1 if as_a_mean and self.is_sum else None]
        return any(math.isclose(one, number, rel_tol=1e-6) for one in factors)

    def factors(self) -> list[float]:
        """The last applied comes first. One that cannot be read for free is NaN."""
        found = []
        for node, name in self.scalings:
            number = saved(node, name)
            if torch.is_tensor(number) and (number.numel() != 1 or number.device.type != "cpu"):
                number = None
            value = math.nan if number is None else torch.as_tensor(number).reshape(()).tolist()
            found.append(1 / (value or math.nan) if kind_of(node).startswith("Div") else value)
        return found


def kind_of(node: Any) -> str:
    return type(node).__name__


def saved(node: Any, name: str) -> Any:
    """None where saved tensors are offloaded: such a hook may give each of them back only once."""
    if getattr(getattr(node, f"_raw_saved_{name}", None), "unpack_hook", None) is not None:
        return None
    # Older releases of torch tell only of a hook that is still in place.
    refusing_hooks = getattr(torch.autograd.graph, "disable_saved_tensors_hooks", None)
    if refusing_hooks is not None:
        try:
            with refusing_hooks("a hook is in place"):
                pass
        except RuntimeError:
            return None
    return getattr(node, f"_saved_{name}", None)


def summands_of(edge: tuple[Any, int], by_ranks: Any) -> list[Summand]:
    """`by_ranks` is the node, if any, in which Trainer multiplied by the number of ranks."""
    found: list[Summand] = []
    queue: list[tuple[tuple[Any, int], tuple[tuple[Any, str], ...], bool]] = [(edge, (), False)]
    for _ in range(_MOST_NODES):
        if not queue:
            return found
        (node, output), scalings, times_ranks = queue.pop()
        kind, inputs = kind_of(node), node.next_functions
        live = [one for one in inputs if one[0] is not None]
        if node is by_ranks:
            queue.append((live[0], scalings, True))
        elif kind.startswith("_DDPSink") and output == 0 and inputs[0][0] is not None:
            queue.append((inputs[0], scalings, times_ranks))
        elif kind.startswith(_NEUTRAL) or _reduces_a_scalar(node):
            queue += [(one, scalings, times_ranks) for one in live]
        elif kind.startswith(("MulB", "DivB")) and len(live) == 1 and inputs[0][0] is not None:
            queue.append((live[0], (*scalings, (node, "other")), times_ranks))
        elif kind.startswith("MulB") and len(live) == 1:
            queue.append((live[0], (*scalings, (node, "self")), times_ranks))
        else:
            found.append(Summand(node, scalings, times_ranks))
    return [Summand(None, (), False)]


def _reduces_a_scalar(node: Any) -> bool:
    if not kind_of(node).startswith(("MeanB", "SumB")):
        return False
    return getattr(node, "_saved_self_sym_sizes", getattr(node, "_saved_self_sizes", None)) == ()


def main_mean(summands: Sequence[Summand]) -> Summand | None:
    """The one unweighted mean, if all else is a weighted extra such as a router's loss."""
    plain = [one for one in summands if not one.scalings]
    steps = [node for one in summands for node, _ in one.scalings]
    if len(plain) != 1 or any(kind_of(node).startswith("Div") for node in steps):
        return None
    is_main = len(summands) == 1 or plain[0].is_cross_entropy
    return plain[0] if is_main and plain[0].is_mean else None


def is_a_plain_sum(summands: Sequence[Summand]) -> bool:
    """Such losses add up to the whole batch's as they are."""
    return all(one.is_sum and not one.scalings for one in summands)


def is_surely_a_mean(summands: Sequence[Summand]) -> bool:
    """For a loss that may have been given the count. A mean's weight could come from that."""
    if main_mean(summands) is not None:
        return True
    if not all(one.is_mean for one in summands):
        return False
    if any(one.is_plain_mean for one in summands):
        return True
    weights = [one.factors() for one in summands]
    if len(weights) == 1 or any(len(factors) != 1 for factors in weights):
        return False
    return math.isclose(sum(factors[0] for factors in weights), 1)
