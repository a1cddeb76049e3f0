from __future__ import annotations

import inspect
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.torch._library import NEWEST

OPTIMIZER = "torch.optim.optimizer:Optimizer"
# The rest of the state of torch's own optimizers has to follow the parameter's dtype.
TORCHS_SCALARS = ("eta", "mu", "mu_product")

patch = Patch(
    "torch-optimizer-state-cast",
    summary="`load_state_dict` rounds an optimizer's state to the dtype of its parameters",
    symptoms=[SILENT],
    cause="Every state tensor is cast, be it a float32 master copy of a bf16 weight or an integer.",
    fix="Gives each its saved dtype and values back; in torch's own optimizers, only the scalars "
    "of NAdam and ASGD. Opt-in, because a run that changes its precision relies on the cast.",
    affects=releases("torch", since="1.3.1", open_through=NEWEST, untested_since="0"),
    default=False,
    unpatched="loading an optimizer cast its state to the dtype of the parameters, so the resumed "
    "run differed from one that never stopped.",
    limits="Leave it off to load a third-party optimizer into a model of another precision. A "
    "tensor that a hook or `__setstate__` changes is left as they made it.",
    fingerprint=Fingerprint(
        f"{OPTIMIZER}.load_state_dict",
        f"{OPTIMIZER}._process_value_according_to_param_policy",
        digests=["42f00a77dd63", "9f2c4fa6fe82", "e402f8b0e9fe"],
    ),
)


@patch.wrap(f"{OPTIMIZER}.load_state_dict")
def keep_dtypes(original: Original, self: Any, state_dict: Any) -> Any:
    result = original(self, state_dict)
    if not isinstance(state_dict.get("state"), dict):  # a hook reads another layout
        return result
    is_torchs = inspect.unwrap(type(self).step).__module__.startswith("torch.optim.")
    for group, saved_group in zip(self.param_groups, state_dict.get("param_groups", ())):
        for weight, number in zip(group["params"], saved_group["params"]):
            saved = state_dict["state"].get(number)
            if is_torchs and isinstance(saved, dict):
                saved = {key: saved[key] for key in TORCHS_SCALARS if key in saved}
            if saved is not None and weight in self.state:
                self.state[weight] = _as_saved(self.state[weight], saved, weight.dtype)
    return result


def _as_saved(loaded: Any, saved: Any, cast_to: Any, key: object = None) -> Any:
    import torch

    if isinstance(loaded, dict) and isinstance(saved, dict):
        for name in loaded.keys() & saved.keys():
            loaded[name] = _as_saved(loaded[name], saved[name], cast_to, name)
    elif type(loaded) in (list, tuple) and type(saved) is type(loaded):
        if len(loaded) == len(saved):
            return type(loaded)(_as_saved(*pair, cast_to) for pair in zip(loaded, saved))
    elif torch.is_tensor(loaded) and torch.is_tensor(saved):
        by_design = key == "step" and cast_to == torch.float32  # fused kernels need that
        if loaded.dtype == cast_to != saved.dtype and not by_design and _is_cast_of(loaded, saved):
            patch.trigger()
            return saved.detach().to(loaded.device, copy=True)
    return loaded


def _is_cast_of(loaded: Any, saved: Any) -> bool:
    if loaded.shape != saved.shape or loaded.is_sparse or loaded.device.type == "meta":
        return False
    # Old releases cannot compare half types on a CPU.
    return bool(loaded.double().equal(saved.to(loaded).double()))
