from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._targets import ZERO_3_COORDINATOR

FETCH = f"{ZERO_3_COORDINATOR}.fetch_sub_module"

patch = Patch(
    "deepspeed-zero3-zero-size-param",
    summary="ZeRO-3 crashes on a parameter with no elements",
    symptoms=[CRASH],
    cause="A module with nothing else to gather skips the gather, and with it the step that marks "
    "the parameter as available. Gathered with others, it has no pieces to be joined from.",
    fix="Gives it its shape and marks it, with no collective.",
    affects=releases("deepspeed", since="0.6.4", open_through=NEWEST, untested_since="0.3.12"),
    meets=rare("ZeRO-3, an empty parameter", Trait.ZERO3),
    default_since="0.1.0",
    errors=[
        "'status': 'NOT_AVAILABLE', 'numel': 0, 'ds_numel': 0",
        "expected a non-empty list of Tensors",
    ],
    fingerprint=Fingerprint(
        FETCH,
        f"{ZERO_3_COORDINATOR}._fetch_sub_module_impl",
        digests=["2f867c3a7444", "5ec503240e3a", "016811c81d39"],
    ),
)

_empty: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()  # by module


@patch.wrap(FETCH)
def supply_for_the_module(
    original: Original, self: Any, current_submodule: Any, *args: Any, **kwargs: Any
) -> None:
    empty = _empty.get(current_submodule)
    if empty is None:
        empty = [
            parameter for parameter in _parameters(current_submodule) if not parameter.ds_numel
        ]
        _empty[current_submodule] = empty
    for param in empty:
        _supply(param)
    original(self, current_submodule, *args, **kwargs)


@patch.wrap(f"{ZERO_3_COORDINATOR}._PartitionedParameterCoordinator__all_gather_params")
def supply_when_prefetched(
    original: Original, self: Any, params: Any, *args: Any, **kw: Any
) -> None:
    for param in params:
        if not param.ds_numel:
            _supply(param)
    original(self, params, *args, **kw)


def _parameters(module: Any) -> Any:
    from deepspeed import utils
    from deepspeed.runtime.zero.partitioned_param_coordinator import iter_params

    is_leaf = hasattr(utils, "z3_leaf_module") and utils.z3_leaf_module(module)
    return iter_params(module, recurse=is_leaf)


def _supply(param: Any) -> None:
    from deepspeed.runtime.zero.partition_parameters import ZeroParamStatus

    if param.ds_status == ZeroParamStatus.NOT_AVAILABLE:
        patch.trigger()
        param.data = param.data.new_empty(param.ds_shape)
        param.ds_status = ZeroParamStatus.AVAILABLE
