from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import ORDER
from trainfix.patches._footing import accelerate as states
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches.accelerate._loaders import LOADERS, is_the_scripts, samplers_of

PREPARE = f"{LOADERS}:prepare_data_loader"

patch = Patch(
    "accelerate-shuffle-seed",
    summary="On several ranks, a shuffled DataLoader gives one order whatever the seed",
    symptoms=[SILENT],
    cause="The sampler gets a new generator for the ranks to share, and nothing seeds it.",
    fix="Seeds it with torch's own seed, and draws no random number.",
    affects=releases("accelerate", since="0.14", fixed="0.24")
    | releases("accelerate", since="0.30", fixed="1.6"),
    meets=common("shuffled data on several ranks", Trait.RANKS),
    default_since="0.6.0",
    links=["https://github.com/huggingface/accelerate/issues/3398"],
    footing=ORDER,
    unpatched="every seed gave the same order of data.",
    limits="A job that sets no seed is left alone, and so is a generator that the script has "
    'seeded, or a loader with "generator" taken out of `rng_types`. A loader that is read '
    "before `load_state` is seeded, even if that state was saved without the patch.",
    fingerprint=Fingerprint(
        PREPARE,
        digests=["089bcfac9ae8", "4ac124c91608", "78fe2893c3c9", "ca874d63cebc", "f9b703f925a1"],
    ),
)
states.keep(patch)
checkpoints.keep(patch)
# The loaders that have yet to draw, with torch's seed when each was prepared.
_unseeded: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


@patch.wrap(PREPARE)
def note_the_generator(original: Original, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
    import torch

    bare = [
        sampler
        for sampler in samplers_of(dataloader)
        if getattr(sampler, "generator", True) is None
    ]
    prepared = original(dataloader, *args, **kwargs)
    generator = getattr(prepared, "synchronized_generator", None)
    if generator is None or not any(sampler.generator is generator for sampler in bare):
        return prepared
    # Ranks may have seeds of their own. Then only the broadcast keeps their shares apart.
    is_alone = not (torch.distributed.is_available() and torch.distributed.is_initialized())
    if is_alone or "generator" in (prepared.rng_types or ()):
        _unseeded[prepared] = torch.initial_seed()
    return prepared


@patch.wrap(f"{LOADERS}:DataLoaderShard.__iter__")
def seed_before_the_first_draw(original: Original, self: Any) -> Any:
    """Not earlier: a resume comes after `prepare`, and brings its own seed and footing."""
    import torch

    generator = self.synchronized_generator  # a loader that skips batches shares it
    for loader in [loader for loader in _unseeded if loader.synchronized_generator is generator]:
        seed = _seed_for(loader, _unseeded.pop(loader), torch.initial_seed())
        is_untouched = generator.initial_seed() == torch.Generator().initial_seed()
        if is_untouched and seed is not None and patch.corrects(loader):
            generator.manual_seed(seed)
    return original(self)


def _seed_for(loader: Any, when_prepared: int, now: int) -> int | None:
    """The seed that a resume restores may be a later one, such as that of a validation."""
    is_saved = loader in states.saved_seeds
    seeds = (states.saved_seeds[loader], when_prepared) if is_saved else (when_prepared, now)
    return next((seed for seed in seeds if type(seed) is int and is_the_scripts(seed)), None)
