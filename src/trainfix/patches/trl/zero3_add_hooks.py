from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, occasional
from trainfix.core.declaration import CRASH, Fingerprint, Patch, releases
from trainfix.patches.deepspeed._zero3_hooks import OLD_REGISTER

patch = Patch(
    "trl-zero3-add-hooks",
    summary="TRL cannot restore ZeRO-3's hooks after generating",
    symptoms=[CRASH],
    cause="`add_hooks` calls a private method of DeepSpeed, which 0.16.4 renamed.",
    fix="Makes the old name call the new one. That also serves projects that copied `add_hooks`.",
    affects=releases("trl", since="0.8.2", fixed="0.16.0") & releases("deepspeed", since="0.16.4"),
    meets=occasional("generating under ZeRO-3", Trait.ZERO3),
    default_since="0.1.0",
    errors=["has no attribute '_register_hooks_recursively'"],
    links=["https://github.com/Liuziyu77/Visual-RFT/issues/91"],
    needs=["deepspeed-zero3-restored-hooks"],
    fingerprint=Fingerprint("trl.models.utils:add_hooks", digests=["f3f3c7b66ae7", "dae1ead5bb37"]),
)


def register_by_the_new_name(self: Any, module: Any) -> None:
    patch.trigger()
    self._register_deepspeed_module(module)


patch.add(OLD_REGISTER, register_by_the_new_name)
