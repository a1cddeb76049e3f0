"""What the libraries' own broadcast would have tripped on, so that a patch can say it triggered."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import torch

from trainfix.patches._broadcast.outline import parameters_of, places_of

# Without weight decay, a step on zero gradients leaves the weights where they are.
_STAY_PUT = ("SGD", "Adam", "AdamW", "Adamax", "Adagrad", "Adadelta", "RMSprop")


class Hazards(NamedTuple):
    # They step an optimizer that has no state, and assume that all ranks have the same entries.
    structure: bool
    # Older ones send each scalar as a float32, and cast it to the receiver's type.
    inexact_scalars: bool
    unequal_scalars: bool


def hazards_of(optimizer: Any, root_groups: Sequence[Any], root_state: Any) -> Hazards:
    own = places_of(optimizer.param_groups, optimizer.state)
    roots = places_of(root_groups, root_state)
    scalars = {place: value for place, value in roots.items() if not torch.is_tensor(value)}
    unequal = any(not _alike(value, own.get(place)) for place, value in scalars.items())
    retyped = any(type(value) is not type(own.get(place)) for place, value in scalars.items())
    stepped = not optimizer.state and (unequal or _zero_step_has_effect(optimizer))
    inexact = retyped or not optimizer.state or not all(map(_survives_float32, scalars.values()))
    structure = stepped or set(own) != set(roots)
    if structure and _only_makes_room(optimizer, root_groups, root_state):
        structure = False
    return Hazards(structure, inexact, unequal)


def _only_makes_room(optimizer: Any, root_groups: Sequence[Any], root_state: Any) -> bool:
    """As when the root alone has resumed: all that this rank's step makes is then overwritten."""
    groups, parameters = optimizer.param_groups, parameters_of(optimizer)
    kinds = tuple(getattr(torch.optim, name) for name in _STAY_PUT if hasattr(torch.optim, name))
    if optimizer.state or not isinstance(optimizer, kinds):
        return False
    if any(group.get("weight_decay") for group in groups):
        return False
    same_options = all(own.keys() == theirs.keys() for own, theirs in zip(groups, root_groups))
    return same_options and all(
        bool(root_state.get(parameter)) == parameter.requires_grad for parameter in parameters
    )


def _alike(first: object, second: object) -> bool:
    if first is second:
        return True
    try:
        return (
            first == second if type(first) is type(second) is int else repr(first) == repr(second)
        )
    except Exception:  # any object may be in the state, and this only words a report
        return False


def _zero_step_has_effect(optimizer: Any) -> bool:
    """Any optimizer but plain SGD counts its steps, or may."""
    groups = optimizer.param_groups
    decays = any(group.get("weight_decay") or group.get("dampening") for group in groups)
    return decays or not isinstance(optimizer, torch.optim.SGD)


def _survives_float32(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return all(map(_survives_float32, value))
    if not isinstance(value, (int, float)) or not abs(value) < 2**63:
        return False
    return bool(torch.tensor(value, dtype=torch.float32).item() == value)
