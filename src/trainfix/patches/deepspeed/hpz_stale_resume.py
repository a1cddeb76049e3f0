from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._targets import ENGINE, ZERO_3

patch = Patch(
    "deepspeed-hpz-stale-resume",
    summary="After `load_checkpoint`, ZeRO++'s hpZ goes on with the weights from before the load",
    symptoms=[SILENT],
    cause="hpZ keeps a second copy of each weight on every node, and loading does not replace it. "
    "From 0.18.3 the copies of trainable weights are dropped, and those of frozen ones still stay.",
    fix="Drops every second copy at a load. The next forward pass makes them anew.",
    affects=releases("deepspeed", since="0.10.0", open_through=NEWEST),
    meets=rare("a resume under hpZ", Trait.ZERO3, Trait.HPZ),
    shows_as=[FindingKind.WORKING_COPY, FindingKind.APART],
    default_since="0.4.0",
    unpatched="the first step after the load used the old weights, and every step the old frozen "
    "ones.",
    limits="After a load, each frozen weight is gathered once from all ranks, even if it is as it "
    "was.",
    fingerprint=Fingerprint(f"{ZERO_3}.invalidate_secondary_tensor", digests=["35171c823d33"]),
)
KEEPS_TRAINABLE_COPIES = releases("deepspeed", fixed=Edge("0.18.3"))
patch.asks(KEEPS_TRAINABLE_COPIES)


@patch.wrap(f"{ENGINE}._load_checkpoint")
def drop_the_second_copies(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    frozen = [weight for weight in _copied(self) if not weight.requires_grad]
    before = _sums(frozen)
    path, _ = result = original(self, *args, **kwargs)
    copied = _copied(self) if path is not None else []
    is_stale = (
        any(weight.requires_grad for weight in copied) and KEEPS_TRAINABLE_COPIES.covers_installed()
    )
    if is_stale or _sums(frozen) != before:
        patch.trigger()
    for weight in copied:
        weight.ds_secondary_tensor = None
    return result


def _copied(engine: Any) -> list[Any]:
    weights = engine.module.parameters()
    return [
        weight for weight in weights if getattr(weight, "ds_secondary_tensor", None) is not None
    ]


def _sums(weights: list[Any]) -> list[float]:
    """A shard's padding is not initialised, and may be NaN."""
    return [float(weight.ds_tensor.float().nan_to_num(0, 0, 0).sum()) for weight in weights]
