from __future__ import annotations

from collections import OrderedDict
from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._overrides import override_name
from trainfix.patches.deepspeed._targets import ENGINE

PROLOGUE_CAME = Edge("0.16.5", f"{ENGINE}._forward_prologue")

patch = Patch(
    "deepspeed-zero3-late-module",
    summary="ZeRO-3 crashes on a submodule that is attached after `initialize`",
    symptoms=[CRASH],
    cause="Around each forward pass ZeRO-3 sets a flag on every module's table of parameters. "
    "From torch 2.5 that table is a plain dict, unless `initialize` has replaced it.",
    fix="Gives such a module a table that takes the flag, whether it was attached between "
    "steps or inside `forward`.",
    affects=releases("deepspeed", fixed="0.19.1") & releases("torch", since="2.5"),
    meets=rare("ZeRO-3, a module added later", Trait.ZERO3),
    default_since="0.1.0",
    errors=["'dict' object has no attribute '_in_forward'"],
    links=["https://github.com/deepspeedai/DeepSpeed/issues/6961"],
    limits="A new weight in such a module is in no optimizer, so it is not trained. Before torch "
    "2.5 the patch is off, and such a module cannot use a weight that ZeRO-3 has partitioned.",
    fingerprint=Fingerprint(
        f"{ENGINE}.forward",
        f"{ENGINE}._forward_prologue",
        digests=[
            "4a13f633ce09",
            "3cc95c4f96d4",
            "1ae8b5c1526f",
            "26e0f8c7f195",
            "8a010dc5bd62",
            "9416e13d3271",
        ],
    ),
)
FLAGS_IN_HOOKS = releases("deepspeed", since=PROLOGUE_CAME)


@patch.wrap(f"{ENGINE}._forward_prologue", when=FLAGS_IN_HOOKS)
@patch.wrap(f"{ENGINE}._forward_epilogue", when=FLAGS_IN_HOOKS)
def adopt_first(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if self.zero_optimization_partition_weights():
        for module in self.module.modules():
            _adopt(module)
    return original(self, *args, **kwargs)


@patch.wrap(f"{ENGINE}.forward", when=releases("deepspeed", fixed=PROLOGUE_CAME))
def adopt_during_the_walks(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """This one method walks the model, runs it, and walks it again."""
    if self.zero_optimization_stage() < 3:
        return original(self, *args, **kwargs)
    walk = self.module.modules
    with override_name(
        vars(self.module), "modules", lambda **options: map(_adopt, walk(**options))
    ):
        return original(self, *args, **kwargs)


def _adopt(module: Any) -> Any:
    if type(module._parameters) is dict:
        patch.trigger()
        module._parameters = _table_for(module)
    return module


def _table_for(module: Any) -> Any:
    """ZeRO's own table gathers a partitioned weight when it is read, but takes no other kind."""
    from deepspeed.runtime.zero.parameter_offload import ZeROOrderedDict

    weights = module._parameters
    partitioned = all(hasattr(weight, "ds_id") for weight in weights.values() if weight is not None)
    table = ZeROOrderedDict(module) if partitioned else OrderedDict()
    table.update(weights)
    return table
