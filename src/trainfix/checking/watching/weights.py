"""The weights that autograd reaches, and where an optimizer holds each part of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from trainfix.checking.watching.sampling import Sample, Sampler, coordinates, is_plain, local

if TYPE_CHECKING:
    from trainfix.checking.watching.backward import Visit


class Tracked:
    """One leaf of autograd's graph."""

    def __init__(self, leaf: Any, size: int | None = None) -> None:
        self.leaf = leaf
        self.size: int = size or getattr(leaf, "ds_numel", None) or local(leaf).numel()
        self.name = f"a tensor of shape {list(leaf.shape)}"
        self.label = ""  # the name, made unique
        self.module: Any = None
        self.peers: list[int] | None = None
        self.divisor, self.wrapper, self.doubt = 1, "", ""
        self.is_apart, self.is_rounded = False, False
        # Where its `.grad` can be seen between backward calls.
        self.outlet: Piece | None = Piece(self, leaf, 0, self.size, 0)
        self.visits: list[Visit] = []  # since its last step
        self.steps, self.is_ever_reached = 0, False
        self.last_gradient: list[float] | None = None

    def share_among(self, peers: list[int], wrapper: str) -> None:
        self.peers, self.divisor, self.wrapper = peers, len(peers), wrapper


class Piece:
    """The elements `start` to `stop` of a weight, which lie in `holder` from `offset` on."""

    def __init__(self, weight: Tracked, holder: Any, start: int, stop: int, offset: int) -> None:
        self.weight, self.holder, self.start, self.offset = weight, holder, start, offset
        self.length = max(min(stop, weight.size) - start, 0)
        inside = [
            coordinate
            for coordinate in enumerate(coordinates(weight.size))
            if start <= coordinate[1] < stop
        ]
        self.at = [number for number, _ in inside]
        self._places = tuple(place - start + offset for _, place in inside)

    def sample(self, sampler: Sampler, tensor: Any) -> Sample | None:
        """Of the holder, or of a tensor that is laid out like it."""
        tensor = local(tensor)
        if not is_plain(tensor) or tensor.numel() < self.offset + self.length:
            return None
        return sampler.take(tensor, self._places)


class Enrolment(NamedTuple):
    """A parameter group, as it was made."""

    rate: float
    decay: float


def ranks_of(group: Any) -> list[int]:
    dist = torch.distributed
    if group is None or group is dist.group.WORLD:
        return list(range(dist.get_world_size()))
    return sorted(dist.distributed_c10d._pg_group_ranks[group])
