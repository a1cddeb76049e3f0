from __future__ import annotations

import threading
from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name

HOME = "torch.distributed.checkpoint.state_dict_loader"

patch = Patch(
    "torch-dcp-load-values",
    summary="Distributed checkpointing's `load` restores tensors, and not learning rates or counts",
    symptoms=[SILENT],
    cause="It reads other values into a copy of the state dict, and drops the copy. On 2.2 only "
    "values at the top level are lost.",
    fix="Writes them into the dicts and lists that the script passed.",
    affects=releases("torch", since="2.2", fixed="2.4"),
    meets=occasional("a resume from a distributed checkpoint"),
    default_since="0.4.0",
    unpatched="a distributed checkpoint's plain values, such as the learning rate and the step, "
    "kept their fresh values after `load`.",
    fingerprint=Fingerprint(f"{HOME}:load", digests=["329624398933", "35b92ff26993"]),
)

_call = threading.local()


@patch.wrap(f"{HOME}:load", optional=True)
def fill_the_top_level(original: Original, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
    loaded: dict[str, Any] = {}
    with override_name(vars(_call), "loaded", loaded):
        result = original(state_dict, *args, **kwargs)
    for key in loaded.keys() & state_dict.keys():
        if not hasattr(state_dict[key], "load_state_dict"):  # torch has given it its state
            state_dict[key] = _filled(state_dict[key], loaded[key])
    return result


@patch.wrap(f"{HOME}:_load_state_dict", optional=True)
def note_the_copy(original: Original, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(state_dict, *args, **kwargs)
    getattr(_call, "loaded", {}).update(state_dict)
    return result


def _filled(own: Any, loaded: Any) -> Any:
    if own is loaded:
        return own
    if isinstance(own, dict) and isinstance(loaded, dict):
        for key in own.keys() & loaded.keys():
            own[key] = _filled(own[key], loaded[key])
        return own
    if isinstance(own, list) and isinstance(loaded, list) and len(own) == len(loaded):
        own[:] = map(_filled, own, loaded)
        return own
    if repr(own) != repr(loaded):  # `==` need not give a truth value
        patch.trigger()
    return loaded
