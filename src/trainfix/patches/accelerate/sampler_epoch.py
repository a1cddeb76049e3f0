from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import ORDER
from trainfix.patches._footing import accelerate as states
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches._sampler_epochs import SamplerEpochs
from trainfix.patches.accelerate._loaders import LOADERS

SET_EPOCH = f"{LOADERS}:DataLoaderShard.set_epoch"

patch = Patch(
    "accelerate-sampler-epoch",
    summary="On several ranks, a sampler of your own gives the first epoch's order in every epoch",
    symptoms=[SILENT],
    cause="The prepared loader passes its epoch to its batch sampler's sampler. On several ranks "
    "that lies one level deeper, and its `set_epoch` is never called.",
    fix="Calls it, as on one rank.",
    affects=releases("accelerate", since="0.24", fixed="1.7"),
    meets=occasional(
        "your own sampler on several ranks", Trait.RANKS, Trait.ACCELERATE | Trait.TRANSFORMERS
    ),
    shows_as=[FindingKind.SAME_ORDER],
    default_since="0.6.0",
    links=["https://github.com/huggingface/accelerate/pull/3556"],
    footing=ORDER,
    unpatched="the sampler was never told the epoch.",
    limits="It stops acting on a sampler once your code calls its `set_epoch` or changes its "
    "epoch. A call made before the first epoch is noticed only if the sampler stores that number. "
    "It does not call `set_epoch(0)` at the start.",
    fingerprint=Fingerprint(SET_EPOCH, digests=["1a7b5952a99e", "cc1df5b82c12"]),
)
_epochs = SamplerEpochs(patch, LOADERS)
states.keep(patch)
checkpoints.keep(patch)


@patch.wrap(SET_EPOCH)
def tell_the_sampler(original: Original, self: Any, epoch: int) -> None:
    from accelerate.data_loader import BatchSamplerShard

    original(self, epoch)
    if not isinstance(self.batch_sampler, BatchSamplerShard):
        return
    sampler = getattr(self.batch_sampler.batch_sampler, "sampler", None)
    is_told = sampler is getattr(self.batch_sampler, "sampler", None)
    if is_told or not hasattr(sampler, "set_epoch"):
        return
    if _epochs.tell(sampler, epoch) if patch.is_on(self) else _lags(sampler, epoch):
        patch.corrects(self)


def _lags(sampler: Any, epoch: int) -> bool:
    """A script may call it just after the loader, so one epoch behind shows nothing."""
    return epoch > 1 and getattr(sampler, "epoch", None) == 0
