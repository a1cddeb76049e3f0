"""Save weights that ZeRO-3 has partitioned, of which `state_dict` gives only empty placeholders."""

from __future__ import annotations

import os
import socket
from typing import Any, Callable, Iterable, Mapping

from trainfix.core.declaration import Patch
from trainfix.core.errors import TrainfixError, warn
from trainfix.patches._saving import meeting
from trainfix.patches._saving.call import State
from trainfix.patches._saving.names import outer_prefix, some_of, unwrapped, weights_by_name

ALONE = "ZeRO-3 has partitioned the weights, and not every rank has come to gather them"


def is_partitioned(model: Any) -> bool:
    return any(hasattr(weight, "ds_id") for weight in model.parameters())


def is_placeholder(weight: Any) -> bool:
    return bool(getattr(weight, "ds_numel", 0)) and weight.numel() == 0


def placeholders_in(state: Mapping[str, Any], model: Any) -> State:
    """The model's weights that the state has an empty tensor for, by their names there."""
    own, prefix = weights_by_name(model), outer_prefix(state)
    empty = (name for name, tensor in state.items() if 0 in getattr(tensor, "shape", ()))
    found = {
        name: own.get(unwrapped(name), own.get(unwrapped(name[len(prefix) :]))) for name in empty
    }
    return {name: weight for name, weight in found.items() if getattr(weight, "ds_numel", 0)}


def among(placeholders: State, state: Mapping[str, Any], kept: Iterable[Any]) -> State:
    """Those that a filter of the state has kept, under whichever name."""
    ids = set(map(id, kept))
    return {name: weight for name, weight in placeholders.items() if id(state[name]) in ids}


def gathered(weights: State, keeps: bool) -> State:
    """Copies on the host, gathered one at a time. Every rank must call it."""
    from deepspeed.runtime.zero import GatheredParameters

    copies: dict[int, Any] = {}
    for weight in {id(weights[name]): weights[name] for name in sorted(weights)}.values():
        with GatheredParameters([weight]):
            require_whole([weight])
            copies[id(weight)] = weight.detach().to("cpu", copy=True) if keeps else None
    return {name: copies[id(weight)] for name, weight in weights.items()}


def require_whole(weights: Iterable[Any]) -> None:
    if any(map(is_placeholder, weights)):
        raise TrainfixError(
            "ZeRO-3 is still fetching a weight for a forward pass. Call "
            "`engine.empty_partition_cache()` on every rank first."
        )


def group_of(weights: State) -> Any:
    return next(iter(weights.values())).ds_process_group


def refusal(patch: Patch, weights: State) -> TrainfixError:
    return TrainfixError(
        f"{patch.id}: {ALONE}, so {some_of(weights)} would be saved empty. Nothing was written. "
        "On every rank, call `save_pretrained` with no `state_dict`, or `trainer.save_model()` "
        "with `stage3_gather_16bit_weights_on_model_save` on. A DeepSpeed checkpoint of this run "
        "still has the weights: its `zero_to_fp32.py` extracts them."
    )


def save_whole(
    patch: Patch,
    arguments: Mapping[str, Any],
    placeholders: State,
    write: Callable[[State], object],
    without_the_others: Callable[[State], State | None] = lambda _: None,
) -> None:
    """Have `write` called with whole copies, once for each host and folder; or raise.

    arguments: those of `save_pretrained`. without_the_others: has copies at hand, or gives None.
    """
    import torch.distributed as dist

    group, folder = group_of(placeholders), os.path.abspath(arguments["save_directory"])
    is_main, rank = arguments.get("is_main_process", True), dist.get_rank(group)
    if rank and "state_dict" in arguments and arguments["state_dict"] is None:
        # accelerate's `get_state_dict` gives that to every rank but the first, which needs no help.
        os.makedirs(folder, exist_ok=True)
        if is_main:
            warn(f"{patch.id}: rank {rank} has no whole weights, and leaves {folder} to rank 0.")
        return
    if not meeting.everyone_comes(group):
        copies = without_the_others(placeholders)
        patch.trigger(changed_result=copies is not None)
        if copies is None:
            raise refusal(patch, placeholders)
        write(copies)
        return
    place = (socket.gethostname(), folder) if is_main else None
    places, names = zip(*_from_every_rank((place, sorted(placeholders)), group))
    if any(others != names[0] for others in names):
        raise TrainfixError(f"{patch.id}: the ranks save different weights under ZeRO-3.")
    writes, failure = place is not None and places.index(place) == rank, None
    copies = gathered(placeholders, keeps=writes)
    patch.trigger()
    try:
        if writes:
            write(copies)
    except Exception as error:
        failure = error
    failed = _from_every_rank(failure is not None, group)  # also waits for the files
    if any(failed):
        raise failure or TrainfixError(f"{patch.id}: rank {failed.index(True)} could not save.")


def _from_every_rank(value: object, group: Any) -> list[Any]:
    import torch.distributed as dist

    values: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(values, value, group=group)
    return values
