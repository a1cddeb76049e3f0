from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches.deepspeed._targets import ZERO_1_AND_2

FLATTEN = f"{ZERO_1_AND_2}.get_flat_partition"
STAGE = "_muon_staging_momentum"

patch = Patch(
    "deepspeed-muon-lost-momentum",
    summary="Under ZeRO-1 or ZeRO-2, Muon keeps the momentum of only a partition's last matrix",
    symptoms=[SILENT],
    cause="A step works on a copy of the partition's momentum. That copy is made anew for each "
    "matrix, which undoes the matrices before it.",
    fix="Makes the copy once for a partition.",
    affects=releases("deepspeed", since="0.19.7", fixed="0.19.8"),
    meets=rare("Muon with several matrices", Trait.ZERO12, Trait.MUON),
    default_since="0.6.0",
    unpatched="most of Muon's matrices were stepped without momentum.",
    fingerprint=Fingerprint(FLATTEN, digests=["06ce230e3c26"]),
)


@patch.wrap(FLATTEN)
def copy_the_momentum_once(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    make_copy = getattr(self, STAGE)
    copies: list[Any] = []

    def the_copy(partition: Any, group: int) -> Any:
        if not copies:
            copies.append(make_copy(partition, group))
        elif self.optimizer.param_groups[group]["momentum"]:
            patch.trigger()
        return copies[0]

    with override_name(vars(self), STAGE, the_copy):
        return original(self, *args, **kwargs)
