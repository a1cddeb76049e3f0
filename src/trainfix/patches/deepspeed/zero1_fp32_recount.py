from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._targets import ZERO_1_AND_2
from trainfix.patches.deepspeed._zero import has_peers, sums_in_own_buffer

EPILOGUE = f"{ZERO_1_AND_2}.independent_gradient_partition_epilogue"

patch = Patch(
    "deepspeed-zero1-fp32-recount",
    summary="ZeRO-1 with float32 accumulation counts a backward call again if another follows it",
    symptoms=[SILENT],
    cause="The sums of parameters that other ranks own are kept, after they are reduced, until "
    "the next forward call. A backward call before that adds to them, and they are reduced again.",
    fix="Drops them once they are reduced.",
    affects=releases("deepspeed", since="0.19.8", open_through=NEWEST),
    meets=rare("ZeRO-1 with float32 accumulation", Trait.ZERO1, Trait.FP32_SUM),
    shows_as=WRONG_GRADIENT,
    default_since="0.1.0",
    unpatched="of two backward calls in a row, the first was partly counted twice.",
    fingerprint=Fingerprint(EPILOGUE, digests=["27f121fc87f2", "ce7173069079"]),
)


_dropped: weakref.WeakSet[Any] = weakref.WeakSet()  # optimizers whose last pass left sums


@patch.wrap(EPILOGUE)
def drop_the_reduced_sums(original: Original, self: Any) -> None:
    follows_another = self._epilogue_ran_this_backward and self in _dropped
    _dropped.discard(self)
    original(self)
    if not self.use_grad_accum_attribute:
        return
    for group, params in enumerate(self.bit16_groups):
        if sums_in_own_buffer(self, group):
            if follows_another and has_peers(self):
                patch.trigger()
            for param in params:
                if param.grad_accum is not None:
                    _dropped.add(self)
                param.grad_accum = None
