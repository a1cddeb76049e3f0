from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import ORDER
from trainfix.patches._footing import accelerate as states
from trainfix.patches._footing import trainer as checkpoints

LOADERS = "accelerate.data_loader"
PREPARE = f"{LOADERS}:prepare_data_loader"
MOST_OF_A_SEED = 2**32  # that a script gives; torch draws its own from 2**64

patch = Patch(
    "accelerate-shuffle-seed",
    summary="On several ranks, a shuffled DataLoader gives one order whatever the seed",
    symptoms=[SILENT],
    cause="The sampler gets a new generator for the ranks to share, and nothing seeds it.",
    fix="Seeds it with torch's own seed, and draws no random number.",
    affects=releases("accelerate", since="0.14", fixed="0.24")
    | releases("accelerate", since="0.30", fixed="1.6"),
    links=["https://github.com/huggingface/accelerate/issues/3398"],
    footing=ORDER,
    unpatched="every seed gave the same order of data.",
    limits="A job that sets no seed is left alone, and so is a generator that the script has "
    'seeded, or a loader with "generator" taken out of `rng_types`.',
    fingerprint=Fingerprint(
        PREPARE,
        digests=["089bcfac9ae8", "4ac124c91608", "78fe2893c3c9", "ca874d63cebc", "f9b703f925a1"],
    ),
)
states.keep(patch)
checkpoints.keep(patch)
_unseeded: weakref.WeakSet[Any] = weakref.WeakSet()  # the prepared loaders that have yet to draw


@patch.wrap(PREPARE)
def note_the_generator(original: Original, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
    import torch

    holders = (getattr(dataloader, name, None) for name in ("sampler", "batch_sampler"))
    samplers = (getattr(holder, "sampler", None) for holder in holders)
    bare: list[Any] = [one for one in samplers if getattr(one, "generator", True) is None]
    prepared = original(dataloader, *args, **kwargs)
    generator = getattr(prepared, "synchronized_generator", None)
    if generator is None or not any(one.generator is generator for one in bare):
        return prepared
    # Ranks may have seeds of their own. Then only the broadcast keeps their shares apart.
    is_alone = not (torch.distributed.is_available() and torch.distributed.is_initialized())
    if is_alone or "generator" in (prepared.rng_types or ()):
        _unseeded.add(prepared)
    return prepared


@patch.wrap(f"{LOADERS}:DataLoaderShard.__iter__")
def seed_before_the_first_draw(original: Original, self: Any) -> Any:
    """Not earlier: a resume comes after `prepare`, and brings its own seed and footing."""
    import torch

    generator = self.synchronized_generator  # a loader that skips batches shares it
    for loader in [one for one in _unseeded if one.synchronized_generator is generator]:
        _unseeded.discard(loader)
        is_untouched = generator.initial_seed() == torch.Generator().initial_seed()
        if is_untouched and torch.initial_seed() < MOST_OF_A_SEED and patch.corrects(loader):
            generator.manual_seed(torch.initial_seed())
    return original(self)
