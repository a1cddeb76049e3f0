from __future__ import annotations

import functools
import inspect
from typing import Any, Callable

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.errors import warn
from trainfix.patches.torch import _saved_dtypes
from trainfix.patches.torch._library import NEWEST

OPTIMIZER = "torch.optim.optimizer:Optimizer"
# The rest of the state of torch's own optimizers has to follow the parameter's dtype.
TORCHS_SCALARS = ("eta", "mu", "mu_product")

patch = Patch(
    "torch-optimizer-state-cast",
    summary="`load_state_dict` rounds an optimizer's state to the dtype of its parameters",
    symptoms=[SILENT],
    cause="Every state tensor is cast, be it a float32 master copy of a bf16 weight or an integer.",
    fix="Gives each its saved dtype and values back, if its weight has the dtype that it was saved "
    "with. A run that changes its precision keeps the cast, except for integers. In torch's own "
    "optimizers, only the scalars of NAdam and ASGD are concerned.",
    affects=releases("torch", since="1.3.1", open_through=NEWEST, untested_since="0"),
    meets=occasional("a resume of half-precision weights"),
    default_since="0.6.0",
    unpatched="loading an optimizer cast its state to the dtype of the parameters, so the resumed "
    "run differed from one that never stopped.",
    limits="With a checkpoint that was saved without trainfix, load the model before the "
    "optimizer. Otherwise the state is still cast, with a warning, unless it holds a copy of each "
    "weight. In such a checkpoint, state that is narrower than its weight is always cast. Changes "
    "by a hook or `__setstate__` are kept.",
    fingerprint=Fingerprint(
        f"{OPTIMIZER}.load_state_dict",
        f"{OPTIMIZER}._process_value_according_to_param_policy",
        digests=["42f00a77dd63", "9f2c4fa6fe82", "e402f8b0e9fe"],
    ),
)
_saved_dtypes.follow(patch)


@patch.wrap(f"{OPTIMIZER}.state_dict")
def note_dtypes(original: Original, self: Any) -> Any:
    state_dict = original(self)
    if not _is_torchs(self):
        _saved_dtypes.note(self, state_dict)
    return state_dict


@patch.wrap(f"{OPTIMIZER}.load_state_dict")
def keep_dtypes(original: Original, self: Any, state_dict: Any) -> Any:
    result = original(self, state_dict)
    evidence, is_torchs = _saved_dtypes.Evidence(self, state_dict), _is_torchs(self)
    in_doubt: list[bool] = []

    def is_kept(key: Any, weight: Any, saved: Any) -> bool:
        if is_torchs or not saved.is_floating_point():
            return True
        verdict = evidence.was_beside(key, weight, saved.dtype)
        in_doubt.append(verdict is None)
        return bool(verdict)

    for key, weight, saved in _saved_dtypes.states_in(self, state_dict):
        if is_torchs and isinstance(saved, dict):
            saved = {name: saved[name] for name in TORCHS_SCALARS if name in saved}
        if weight in self.state:
            keeps = functools.partial(is_kept, key, weight)
            self.state[weight] = _as_saved(self.state[weight], saved, weight.dtype, keeps)
    if not is_torchs:
        _saved_dtypes.remember(self, self.param_groups)
    if any(in_doubt):
        warn(
            f"{patch.id} let torch round the state of {type(self).__name__} to its weights' dtype. "
            "That is right if the run has changed its precision. If it has not, call the model's "
            "`load_state_dict` before the optimizer's."
        )
    return result


def _is_torchs(optimizer: Any) -> bool:
    module = getattr(inspect.unwrap(type(optimizer).step), "__module__", None)
    return str(module).startswith("torch.optim.")


def _as_saved(
    loaded: Any, saved: Any, cast_to: Any, is_kept: Callable[[Any], bool], key: object = None
) -> Any:
    import torch

    if isinstance(loaded, dict) and isinstance(saved, dict):
        for name in loaded.keys() & saved.keys():
            loaded[name] = _as_saved(loaded[name], saved[name], cast_to, is_kept, name)
    elif type(loaded) in (list, tuple) and type(saved) is type(loaded):
        if len(loaded) == len(saved):
            return type(loaded)(_as_saved(*pair, cast_to, is_kept) for pair in zip(loaded, saved))
    elif torch.is_tensor(loaded) and torch.is_tensor(saved):
        by_design = key == "step" and cast_to == torch.float32  # fused kernels need that
        is_cast = loaded.dtype == cast_to != saved.dtype and not by_design
        if is_cast and is_kept(saved) and _saved_dtypes.is_cast_of(loaded, saved):
            patch.trigger()
            return saved.detach().to(loaded.device, copy=True)
    return loaded
