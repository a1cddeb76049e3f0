"""Read off autograd's graph the terms of a loss, and the numbers that scale each."""

from __future__ import annotations

import collections
import math
from typing import Any, NamedTuple, Sequence, Tuple

import torch

Edge = Tuple[Any, int]  # a node, and which of its outputs
Scaling = Tuple[Any, str]  # a node, and the name of the number that it saved

# These change no term's size. The last two are ZeRO-3's hooks on a module's outputs.
_NEUTRAL = (
    *("AddB", "SubB", "NegB", "CloneB", "ToCopyB", "ViewB", "SqueezeB", "UnsqueezeB"),
    *("PreBackwardF", "PostBackwardF"),
)
_REPLICAS = "GatherBackward"  # DataParallel's; that of `torch.gather` ends in a digit
_MEAN_REDUCTION, _SUM_REDUCTION = 1, 2  # as the losses of torch.nn.functional record them
_MOST_NODES, _MOST_MASKS, _MOST_UNKNOWN = 100_000, 4, 6


class Term(NamedTuple):
    node: Any  # its last reduction, or whatever else hides what came before
    scalings: tuple[Scaling, ...]  # the last applied comes first
    is_times_ranks: bool = False
    replica: int | None = None  # which of DataParallel's computed it
    is_added_up: bool = False  # by a sum of losses, which Trainer would have averaged

    @property
    def is_mean(self) -> bool:
        reduction = getattr(self.node, "_saved_reduction", None)
        return kind_of(self.node).startswith("MeanB") or reduction == _MEAN_REDUCTION

    @property
    def is_sum(self) -> bool:
        reduction = getattr(self.node, "_saved_reduction", None)
        return kind_of(self.node).startswith(("SumB", "NansumB")) or reduction == _SUM_REDUCTION

    @property
    def is_cross_entropy(self) -> bool:
        return kind_of(self.node).startswith("NllLoss")

    @property
    def is_loss_function(self) -> bool:
        return hasattr(self.node, "_saved_reduction")

    @property
    def is_compiled(self) -> bool:
        return kind_of(self.node).startswith("CompiledF")

    @property
    def reduced_shape(self) -> Sequence[int]:
        shape = _input_shape(self.node)
        return getattr(saved(self.node, "self"), "shape", ()) if shape is None else shape

    @property
    def has_only_constants(self) -> bool:
        """Whether its factors can be read without waiting for a device."""
        numbers = (saved(*scaling) for scaling in self.scalings)
        return not any(torch.is_tensor(part) and part.device.type != "cpu" for part in numbers)

    def factors(self) -> list[float]:
        """In the order of `scalings`. It waits for a number on a device. NaN: it cannot be read."""
        return [factor_of(scaling) for scaling in self.scalings]

    def item_weights(self) -> list[Any]:
        """The masks or weights that its items got, just before their reduction."""
        found: list[Any] = []
        below = _live(self.node) if kind_of(self.node).startswith("SumB") else []
        while len(below) == 1 and len(found) < _MOST_MASKS:
            node = below[0][0]
            scaling = _scaling_of(node)
            if scaling is not None:
                found.append(saved(*scaling))
            elif kind_of(node).startswith(("MaskedFillB", "WhereB")):
                mask = saved(node, "mask" if kind_of(node).startswith("M") else "condition")
                found += [] if mask is None else [mask, ~mask]
            elif not kind_of(node).startswith((*_NEUTRAL, "SumB")):
                break
            below = _live(node)
        return [weights for weights in found if torch.is_tensor(weights) and weights.dim()]

    def inner_factors(self) -> list[float]:
        """The numbers by which all of its items were scaled, just before their reduction."""
        found: list[float] = []
        below = _live(self.node) if kind_of(self.node).startswith(("MeanB", "SumB")) else []
        scaling = _scaling_of(below[0][0]) if below else None
        while scaling is not None:
            found.append(factor_of(scaling))
            scaling = _scaling_of(_live(scaling[0])[0][0])
        return [factor for factor in found if not math.isnan(factor)]


def kind_of(node: Any) -> str:
    return type(node).__name__


def is_division(node: Any) -> bool:
    return kind_of(node).startswith("Div")


def edge_of(tensor: Any) -> Edge:
    return tensor.grad_fn, tensor.output_nr


def saved(node: Any, name: str) -> Any:
    """None where saved tensors are offloaded: such a hook may give each of them back only once."""
    if getattr(getattr(node, f"_raw_saved_{name}", None), "unpack_hook", None) is not None:
        return None
    return None if is_offloading() else getattr(node, f"_saved_{name}", None)


def is_offloading() -> bool:
    """Older releases of torch tell only of a hook that is still in place."""
    refusing_hooks = getattr(torch.autograd.graph, "disable_saved_tensors_hooks", None)
    if refusing_hooks is not None:
        try:
            with refusing_hooks("a hook is in place"):
                pass
        except RuntimeError:
            return True
    return False


def factor_of(scaling: Scaling) -> float:
    number = saved(*scaling)
    if number is None or torch.as_tensor(number).numel() != 1:
        return math.nan
    value = float(torch.as_tensor(number, dtype=torch.float64).reshape(()).tolist())
    return (1 / value if value else math.inf) if is_division(scaling[0]) else value


def scale_at(node: Any, factor: float) -> None:
    """Scale the gradients that the node passes on."""
    node.register_hook(
        lambda parts, _: tuple(part if part is None else part * factor for part in parts)
    )


def terms_of(edge: Edge, by_ranks: Any = None) -> list[Term]:
    """`by_ranks` is the node, if any, in which Trainer multiplied by the number of ranks."""
    found: list[Term] = []
    queue = collections.deque([(edge, Term(None, ()))])
    for _ in range(_MOST_NODES):
        if not queue:
            return found
        (node, output), term = queue.popleft()
        kind, live, scaling = kind_of(node), _live(node), _scaling_of(node)
        if node is by_ranks and live:
            queue.append((live[0], term._replace(is_times_ranks=True)))
        elif scaling is not None:
            queue.append((live[0], term._replace(scalings=(*term.scalings, scaling))))
        elif kind == _REPLICAS:
            queue += [(part, term._replace(replica=number)) for number, part in enumerate(live)]
        elif kind.startswith("_DDPSink") and output == 0 and node.next_functions[0][0] is not None:
            queue.append((live[0], term))
        elif kind.startswith((*_NEUTRAL, "StackB")) or _is_above_a_loss(node):
            term = term._replace(is_added_up=term.is_added_up or kind.startswith("SumB"))
            queue += [(part, term) for part in live]
        else:
            found.append(term._replace(node=node))
    return [Term(None, ())]  # of which nothing is known


def reaches(edge: Edge, nodes: Sequence[Any]) -> bool:
    """Whether the tensor depends on one of these."""
    seen, queue = set(), [edge[0]] if nodes else []
    for node in queue:
        if any(node is wanted for wanted in nodes):
            return True
        if node not in seen:
            seen.add(node)
            queue += [part for part, _ in _live(node)]
    return False


def _live(node: Any) -> list[Edge]:
    return [edge for edge in getattr(node, "next_functions", ()) if edge[0] is not None]


def _scaling_of(node: Any) -> Scaling | None:
    """If the node multiplies or divides by what has no gradient."""
    kind = kind_of(node)
    if not kind.startswith(("MulB", "DivB")) or len(_live(node)) != 1:
        return None
    if node.next_functions[0][0] is not None:
        return node, "other"
    return (node, "self") if kind.startswith("MulB") else None


def _input_shape(node: Any) -> Sequence[int] | None:
    return getattr(node, "_saved_self_sym_sizes", getattr(node, "_saved_self_sizes", None))


def _is_above_a_loss(node: Any, depth: int = _MOST_UNKNOWN) -> bool:
    """Whether it works on losses, as a clamp or a mean of a stack does, and not on items."""
    if _is_a_loss(node) or Term(node, ()).is_compiled:
        return False
    if kind_of(node).startswith(("MeanB", "SumB")) and _reduces_losses(node):
        return True
    below = [part for part, _ in _live(node)] if depth and _input_shape(node) is None else []
    return any(_is_a_loss(part) or _is_above_a_loss(part, depth - 1) for part in below)


def _is_a_loss(node: Any) -> bool:
    """A reduction of items to one number."""
    is_whole = kind_of(node) in ("MeanBackward0", "SumBackward0") and not _reduces_losses(node)
    return is_whole or getattr(node, "_saved_reduction", 0) in (_MEAN_REDUCTION, _SUM_REDUCTION)


def _reduces_losses(node: Any) -> bool:
    shape, below = _input_shape(node), kind_of(node.next_functions[0][0])
    if shape is not None and below == _REPLICAS and tuple(shape[1:]) == (1,):
        return True  # from 4.57 each has the shape of its count
    is_a_stack = below == _REPLICAS or below.startswith("StackB")
    return shape is not None and (not shape or (len(shape) == 1 and is_a_stack))
