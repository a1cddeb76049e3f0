from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import REGISTER_RENAMED
from trainfix.patches.deepspeed._zero3_hooks import OFFLOAD, OLD_REGISTER, REGISTER

patch = Patch(
    "deepspeed-zero3-restored-hooks",
    summary="ZeRO-3 crashes after its hooks are removed and restored, as TRL does to generate",
    symptoms=[CRASH],
    cause="Restoring the hooks gives every module a new number. The trace that ZeRO-3 is "
    "recording for its prefetcher still holds the old ones.",
    fix="Gives the modules their numbers back, so the trace stays valid and prefetching goes on.",
    affects=releases("deepspeed", since="0.15.4", fixed="0.19.2"),
    meets=occasional("ZeRO-3 with TRL's generation", Trait.ZERO3),
    default_since="0.1.0",
    errors=["pop from an empty deque"],
    links=["https://github.com/deepspeedai/DeepSpeed/issues/8043"],
    fingerprint=Fingerprint(
        f"{OFFLOAD}.setup_zero_stage3_hooks",
        OLD_REGISTER,
        REGISTER,
        digests=["f5e84c709c19", "e329be3276f2", "5e58089eba75", "05cd3a9cfb7e", "c02dd076e75c"],
    ),
)


@patch.wrap(OLD_REGISTER, when=releases("deepspeed", fixed=REGISTER_RENAMED))
@patch.wrap(REGISTER, when=releases("deepspeed", since=REGISTER_RENAMED))
def keep_module_numbers(
    original: Original, self: Any, module: Any, *args: Any, **kwargs: Any
) -> None:
    traced = _modules_in_unfinished_trace(self) if module is self.module else []
    name = "ds_id" if "ds_id" in vars(module) else "id"
    numbers = [(counted, getattr(counted, name)) for counted in traced]
    original(self, module, *args, **kwargs)
    for counted, number in numbers:
        patch.trigger()
        setattr(counted, name, number)


def _modules_in_unfinished_trace(offload: Any) -> Any:
    coordinator = offload.get_param_coordinator()
    if not coordinator.is_record_trace():
        return []
    return coordinator._PartitionedParameterCoordinator__submodule_order
