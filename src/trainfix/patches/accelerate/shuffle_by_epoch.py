from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import ORDER
from trainfix.patches._footing import accelerate as states
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches.accelerate._loaders import LOADERS, is_the_scripts, samplers_of

patch = Patch(
    "accelerate-shuffle-by-epoch",
    summary="On several ranks, a shuffled DataLoader is seeded with the epoch alone",
    symptoms=[SILENT],
    cause="The ranks' sampler adds the epoch to the seed of its generator, and is given none.",
    fix="Gives it one with the first rank's seed, as later releases do. That takes one broadcast "
    "when the loader is prepared.",
    affects=releases("accelerate", since="0.24", fixed="0.25"),
    meets=common("shuffled data on several ranks", Trait.RANKS),
    default_since="0.6.0",
    footing=ORDER,
    unpatched="every seed gave the same order of data.",
    limits="A job that sets no seed is left alone, and so is a loader with a generator. Every "
    "rank has to prepare each shuffled loader.",
    fingerprint=Fingerprint(f"{LOADERS}:SeedableRandomSampler.__iter__", digests=["bde3b58bbd81"]),
)
states.keep(patch)
checkpoints.keep(patch)
# For each prepared loader that has yet to draw: its sampler, and the seed that is due.
_due: weakref.WeakKeyDictionary[Any, tuple[Any, int]] = weakref.WeakKeyDictionary()


@patch.wrap(f"{LOADERS}:prepare_data_loader")
def agree_on_a_seed(original: Original, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
    import torch
    from accelerate.data_loader import SeedableRandomSampler
    from accelerate.utils import broadcast_object_list

    prepared = original(dataloader, *args, **kwargs)
    for sampler in samplers_of(dataloader):
        if isinstance(sampler, SeedableRandomSampler) and sampler.generator is None:
            [seed] = broadcast_object_list([torch.initial_seed()])  # ranks may have their own
            if is_the_scripts(seed):
                _due[prepared] = sampler, seed
    return prepared


@patch.wrap(f"{LOADERS}:SeedableRandomSampler.__iter__")
def seed_before_the_first_draw(original: Original, self: Any) -> Any:
    """Not earlier: a resume comes after `prepare`, and brings its footing."""
    import torch

    for loader, (sampler, seed) in list(_due.items()):
        if sampler is self:
            del _due[loader]
            if self.generator is None and patch.corrects(loader):
                self.generator = torch.Generator().manual_seed(seed)
    return original(self)
