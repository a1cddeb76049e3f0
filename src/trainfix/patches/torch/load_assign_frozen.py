from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.core.bug import Traceback, occasional
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge

LOAD = "torch.nn.modules.module:Module._load_from_state_dict"

patch = Patch(
    "torch-load-assign-frozen",
    summary="`load_state_dict(assign=True)` unfreezes parameters, and fails on integer ones",
    symptoms=[SILENT, CRASH],
    cause="Each loaded tensor is wrapped in a `Parameter` that requires a gradient, whatever the "
    "parameter that it replaces did.",
    fix="Wraps the tensor for a frozen parameter first, frozen and without a copy.",
    affects=releases("torch", since=Edge("2.1", LOAD, text="assign"), fixed="2.3"),
    meets=occasional("load_state_dict(assign=True)"),
    traceback=Traceback(through="load_state_dict"),
    default_since="0.1.0",
    errors=["Only Tensors of floating point and complex dtype can require gradients"],
    unpatched="`load_state_dict(assign=True)` unfroze the frozen parameters, so an optimizer "
    "built afterwards trained them.",
    limits="A `Parameter` in the state dict is still assigned as it is, with its own "
    "`requires_grad`.",
    fingerprint=Fingerprint(LOAD, digests=["ddcbd49866d1", "f6135137e51f"]),
)


@patch.wrap(LOAD)
def keep_frozen(
    original: Original,
    self: Any,
    state_dict: Any,
    prefix: str,
    local_metadata: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if not local_metadata.get("assign_to_params_buffers"):
        return original(self, state_dict, prefix, local_metadata, *args, **kwargs)
    # As the last hook, because the module's own may rename keys or replace tensors.
    with self._register_load_state_dict_pre_hook(partial(_freeze_entries, self)):
        return original(self, state_dict, prefix, local_metadata, *args, **kwargs)


def _freeze_entries(module: Any, state_dict: Any, prefix: str, *_: Any) -> None:
    import torch

    for name, current in module._parameters.items():
        loaded = state_dict.get(prefix + name)
        if current is None or current.requires_grad or not isinstance(loaded, torch.Tensor):
            continue
        if not isinstance(loaded, torch.nn.Parameter):
            patch.trigger(changed_result=loaded.is_floating_point() or loaded.is_complex())
            if current.shape == () and loaded.shape == (1,):  # torch's own [0] would unwrap it
                loaded = loaded[0]
            state_dict[prefix + name] = torch.nn.Parameter(loaded, requires_grad=False)
