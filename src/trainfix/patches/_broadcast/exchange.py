"""The protocol: agree on the parameters, send the root's outline, then send its tensors."""

from __future__ import annotations

import pickle
import zlib
from typing import Any

import torch

from trainfix.core.errors import describe
from trainfix.patches._broadcast import outline
from trainfix.patches._broadcast.hazards import Hazards, hazards_of
from trainfix.patches._broadcast.transport import Transport, broadcast_tensors


def broadcast_state(transport: Transport, optimizer: Any, root: int) -> Hazards:
    """Every refusal is raised on every rank, before any state changes."""
    message, tensors = _compose(optimizer) if transport.rank == root else (b"", [])
    shapes = [
        [tuple(parameter.shape) for parameter in group["params"]]
        for group in optimizer.param_groups
    ]
    rows = transport.gather([root, zlib.crc32(repr(shapes).encode()), len(message)])
    _require_agreement(rows, root)

    letter = torch.zeros(rows[root][2], dtype=torch.uint8, device="cpu")
    if message:
        memoryview(letter.numpy())[:] = message
    transport.start_broadcast(letter, root, "outline")()
    plan = pickle.loads(letter.numpy().tobytes())
    if isinstance(plan, str):
        raise TypeError(f"cannot broadcast the optimizer state of rank {root}: {plan}")

    if transport.rank != root:
        tensors = outline.room_for(plan, optimizer)
    ordered = [
        tensor.data.permute(slot.dimension_order) for tensor, slot in zip(tensors, plan.slots)
    ]
    broadcast_tensors(transport, ordered, root)
    if transport.rank == root:
        return hazards_of(optimizer, optimizer.param_groups, optimizer.state)
    groups, state = outline.rebuild(plan, optimizer, tensors)
    hazards = hazards_of(optimizer, groups, state)
    # Not load_state_dict: it casts integer tensors to float and garbles strings.
    for own, theirs in zip(optimizer.param_groups, groups):
        theirs["params"] = own["params"]
        own.clear()
        own.update(theirs)
    optimizer.state.clear()
    optimizer.state.update(state)
    return hazards


def _compose(optimizer: Any) -> tuple[bytes, list[torch.Tensor]]:
    try:
        plan, tensors = outline.describe(optimizer)
        return pickle.dumps(plan, protocol=4), tensors
    except Exception as error:  # raising here alone would leave the other ranks waiting
        return pickle.dumps(describe(error), protocol=4), []


def _require_agreement(rows: list[list[int]], root: int) -> None:
    roots = [row[0] for row in rows]
    if len(set(roots)) > 1:
        raise ValueError(f"the ranks disagree on root_rank: they passed {roots}")
    if not 0 <= root < len(rows):
        raise ValueError(f"root_rank is {root}, but the ranks are 0 to {len(rows) - 1}")
    unlike = [rank for rank, row in enumerate(rows) if row[1] != rows[root][1]]
    if unlike:
        raise ValueError(
            f"cannot broadcast optimizer state: on ranks {unlike} the parameter groups differ "
            f"in number or shape from those of root rank {root}"
        )
