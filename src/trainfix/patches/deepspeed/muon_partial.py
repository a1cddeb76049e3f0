from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed._targets import MUON_CAME, ZERO_1_AND_2

patch = Patch(
    "deepspeed-muon-partial",
    summary="Muon under ZeRO-1 or ZeRO-2 orthogonalises a gradient that is only partly reduced",
    symptoms=[SILENT],
    cause="`reduce_scatter` averages only the part of a matrix that a rank owns. Muon works on the "
    "whole matrix, so one that spans two ranks is mixed with a rank's local gradient.",
    fix="Where one of Muon's matrices spans ranks, averages whole buckets on every rank.",
    affects=releases("deepspeed", since=MUON_CAME, fixed="0.19.3"),
    meets=rare("Muon under ZeRO-1 or 2", Trait.ZERO12, Trait.MUON),
    default_since="0.4.0",
    unpatched="Muon's update was wrong for each matrix that spans two ranks.",
    limits="A mixture of experts needs `reduce_scatter`, and is not corrected.",
    links=["https://github.com/deepspeedai/DeepSpeed/issues/7807"],
    fingerprint=Fingerprint(f"{ZERO_1_AND_2}.average_tensor", digests=["18b722ba618e"]),
)
_spanning: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()


@patch.wrap(f"{ZERO_1_AND_2}.average_tensor")
def reduce_whole_matrices(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if self not in _spanning:
        _spanning[self] = _has_a_spanning_matrix(self)
    if not (_spanning[self] and self.reduce_scatter):
        return original(self, *args, **kwargs)
    patch.trigger()
    with override_attributes(self, reduce_scatter=False):
        return original(self, *args, **kwargs)


def _has_a_spanning_matrix(zero: Any) -> bool:
    """The same on every rank. With offload, nothing is orthogonalised."""
    if "muon" not in type(zero.optimizer).__name__.lower():
        return False
    if zero.has_moe_layers or zero.cpu_offload:
        return False
    return any(
        len(zero.param_to_partition_ids[at].get(zero.get_param_id(param), ())) > 1
        for at, group in enumerate(zero.bit16_groups)
        for param in group
        if getattr(param, "use_muon", False)
    )
