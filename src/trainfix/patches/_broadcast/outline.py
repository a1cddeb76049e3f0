"""An optimizer's state without its tensors' contents: what the root tells the other ranks.

Only this outline is pickled. In it a parameter is its position, and any other tensor is a
position in a list of Slots.
"""

from __future__ import annotations

import io
import pickle
from typing import Any, NamedTuple, Sequence

import torch

from trainfix.patches._broadcast.memory import Memory, overlaps_itself

try:  # as Horovod does, so that an option may be a lambda
    from cloudpickle import CloudPickler as Pickler
except ImportError:
    from pickle import Pickler


class Slot(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    device: str
    dimension_order: list[int]  # outermost in memory first, so that channels_last survives
    place: tuple[Any, ...] | None  # where a rank may already hold such a tensor


class Outline(NamedTuple):
    skeleton: bytes
    slots: list[Slot]
    parameter_devices: list[str]


def parameters_of(optimizer: Any) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def places_of(groups: Sequence[Any], state: Any) -> dict[tuple[Any, ...], Any]:
    """Each option and each parameter's state entry, under a key that all ranks share."""
    places: dict[tuple[Any, ...], Any] = {}
    for number, group in enumerate(groups):
        places.update({(number, key): value for key, value in group.items() if key != "params"})
        for position, parameter in enumerate(group["params"]):
            entries = state.get(parameter)
            for key, value in entries.items() if isinstance(entries, dict) else ():
                places[number, position, key] = value
    return places


def describe(optimizer: Any) -> tuple[Outline, list[torch.Tensor]]:
    parameters = parameters_of(optimizer)
    known = {
        id(parameter): ("parameter", position) for position, parameter in enumerate(parameters)
    }
    tensors: list[torch.Tensor] = []

    class Describer(Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
            if not torch.is_tensor(value):
                return None
            if id(value) not in known:
                if value.is_sparse:
                    return "sparse", value._indices(), value._values(), tuple(value.shape)
                _require_dense(value)
                known[id(value)] = ("slot", len(tensors))
                tensors.append(value)
            return (*known[id(value)], isinstance(value, torch.nn.Parameter), value.requires_grad)

    skeleton = io.BytesIO()
    Describer(skeleton, protocol=4).dump((optimizer.param_groups, dict(optimizer.state)))
    held = places_of(optimizer.param_groups, optimizer.state)
    place_of = {id(value): place for place, value in held.items()}
    slots = [_slot(tensor, place_of.get(id(tensor))) for tensor in tensors]
    devices = [str(parameter.device) for parameter in parameters]
    return Outline(skeleton.getvalue(), slots, devices), list(map(_resolved, tensors))


def _require_dense(tensor: torch.Tensor) -> None:
    """Else one rank would fail while the others wait for the tensor."""
    if not _is_dense(tensor):
        kind = f"{tensor.layout}, {tensor.dtype}, on {tensor.device}"
        raise TypeError(f"it holds a tensor ({kind}) that is neither dense nor sparse COO")


def _is_dense(tensor: torch.Tensor) -> bool:
    odd = any(getattr(tensor, flag, False) for flag in ("is_quantized", "is_nested", "is_meta"))
    return tensor.layout == torch.strided and not odd


def _resolved(tensor: torch.Tensor) -> torch.Tensor:
    """With its values in its memory: a lazy conjugate or negative holds others."""
    return tensor.resolve_conj().resolve_neg() if hasattr(tensor, "resolve_neg") else tensor


def _slot(tensor: torch.Tensor, place: tuple[Any, ...] | None) -> Slot:
    order = sorted(range(tensor.dim()), key=lambda dimension: -tensor.stride(dimension))
    return Slot(tuple(tensor.shape), str(tensor.dtype), str(tensor.device), order, place)


def room_for(outline: Outline, optimizer: Any) -> list[torch.Tensor]:
    """A tensor to receive each slot: the rank's own where it fits, so that memory stays flat."""
    parameters = parameters_of(optimizer)
    devices = {theirs: own.device for theirs, own in zip(outline.parameter_devices, parameters)}
    devices["cpu"] = torch.device("cpu")
    held = places_of(optimizer.param_groups, optimizer.state)
    # State may be a view of a weight, of a gradient or of other state.
    taken = Memory(
        [*parameters, *(parameter.grad for parameter in parameters if parameter.is_leaf)]
    )
    tensors = []
    for slot in outline.slots:
        dtype = getattr(torch, slot.dtype.rpartition(".")[2])
        device = devices.get(slot.device) or torch.device(slot.device.partition(":")[0])
        own: Any = held.get(slot.place or ())
        fits = _is_plain(own) and (own.shape, own.dtype, own.device) == (slot.shape, dtype, device)
        if fits and taken.claim(own):
            tensors.append(own)
        else:
            order = slot.dimension_order
            fresh = torch.empty([slot.shape[axis] for axis in order], dtype=dtype, device=device)
            tensors.append(fresh.permute([order.index(number) for number in range(len(order))]))
    return tensors


def _is_plain(value: Any) -> bool:
    """Whether writing to its memory sets its values, and does nothing else."""
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or not _is_dense(value):
        return False
    odd = any(getattr(value, flag, bool)() for flag in ("is_conj", "is_neg", "is_inference"))
    return value.is_leaf and not odd and not overlaps_itself(value)


def rebuild(outline: Outline, optimizer: Any, tensors: list[torch.Tensor]) -> Any:
    """The root's (param_groups, state), made of this rank's parameters and of `tensors`."""
    parameters = parameters_of(optimizer)

    class Builder(pickle.Unpickler):
        def persistent_load(self, reference: Any) -> torch.Tensor:
            kind, *details = reference
            if kind == "sparse":
                return torch.sparse_coo_tensor(*details)
            position, is_parameter, requires_grad = details
            if kind == "parameter":
                return parameters[position]
            tensor = tensors[position]
            if is_parameter != isinstance(tensor, torch.nn.Parameter):
                tensor = torch.nn.Parameter(tensor, False) if is_parameter else tensor.detach()
            tensors[position] = tensor.requires_grad_(requires_grad)
            return tensor

    return Builder(io.BytesIO(outline.skeleton)).load()
