from __future__ import annotations

import sys
import weakref
from typing import Any

from trainfix.core.bug import Trait, occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._overrides import override_name
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._targets import REGISTER_RENAMED
from trainfix.patches.deepspeed._zero3_hooks import OFFLOAD_MODULE, OLD_REGISTER, REGISTER

INJECT = f"{OFFLOAD_MODULE}:_inject_parameters"
DELEGATING = "deepspeed-zero3-delegating-module"

patch = Patch(
    "deepspeed-zero3-compiled-child",
    summary="ZeRO-3 crashes on a layer or a model that went through `torch.compile`",
    symptoms=[CRASH],
    cause="ZeRO-3 assigns each module a new table of parameters. torch's wrapper passes every "
    "assignment on, so the layer inside it is given the wrapper's empty table.",
    fix="Gives the wrapper its table directly, and ZeRO-3's hooks only to the modules inside it. "
    "The compiler is kept from tracing those hooks.",
    affects=releases("deepspeed", since="0.14.1", open_through=NEWEST, untested_since="0.7.0")
    & releases("torch", since=Edge("2.4", "torch._dynamo.eval_frame:OptimizedModule.__setattr__")),
    meets=occasional("ZeRO-3 with torch.compile", Trait.ZERO3),
    default_since="0.4.0",
    errors=["'dict' object has no attribute '_in_forward'", "object has no attribute 'weight'"],
    limits="The compiled graph breaks at each hook. It was run with the `eager` backend only. "
    "On GPUs, torch 2.3's compiler has a crash of its own in those hooks, which is not corrected.",
    fingerprint=Fingerprint(INJECT, digests=["66869b6f8b42", "8a8ab8db0393"]),
)
_spared: weakref.WeakSet[Any] = weakref.WeakSet()  # wrappers that were given their table directly


def _is_wrapper(module: Any) -> bool:
    dynamo = sys.modules.get("torch._dynamo.eval_frame")
    return dynamo is not None and isinstance(module, dynamo.OptimizedModule)


def _is_at_fault(module: Any) -> bool:
    """Before torch 2.5 a wrapper's own table takes ZeRO's flag, so only lost weights matter."""
    if not _is_wrapper(module):
        return False
    return type(module._parameters) is dict or bool(module._orig_mod._parameters)


@patch.wrap(INJECT)
def spare_the_inner_table(original: Original, module: Any, cls: Any) -> None:
    wrappers = list(filter(_is_at_fault, module.modules()))
    if not wrappers:
        original(module, cls)
        return
    patch.trigger()
    others = [child for child in module.modules() if not _is_at_fault(child)]
    with override_name(vars(module), "modules", lambda: iter(others)):
        original(module, cls)
    for wrapper in wrappers:
        _spared.add(wrapper)
        own = vars(wrapper)
        own["_original_parameters"] = own["_parameters"]
        own["_parameters"] = cls(wrapper) if cls.__name__ == "ZeROOrderedDict" else cls()


# Outside the other patch, which would build hooks for a wrapper that is to have none.
@patch.wrap(OLD_REGISTER, when=releases("deepspeed", fixed=REGISTER_RENAMED), outside=[DELEGATING])
@patch.wrap(REGISTER, when=releases("deepspeed", since=REGISTER_RENAMED), outside=[DELEGATING])
def hook_the_inner_module(
    original: Original, self: Any, module: Any, *args: Any, **kwargs: Any
) -> None:
    if not _is_wrapper(module) or module not in _spared:  # another module may have no hash
        original(self, module, *args, **kwargs)
        return
    import torch

    forward, backward = len(self.forward_hooks), len(self.backward_hooks)
    hook_the_inner_module(original, self, module._orig_mod, *args, **kwargs)
    for handle in (*self.forward_hooks[forward:], *self.backward_hooks[backward:]):
        hooks = handle.hooks_dict_ref()
        hooks[handle.id] = torch.compiler.disable(hooks[handle.id])
