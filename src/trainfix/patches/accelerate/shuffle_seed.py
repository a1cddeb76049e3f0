from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases

PREPARE = "accelerate.data_loader:prepare_data_loader"

patch = Patch(
    "accelerate-shuffle-seed",
    summary="On several ranks, a shuffled DataLoader gives one order whatever the seed",
    symptoms=[SILENT],
    cause="The sampler gets a new generator for the ranks to share, and nothing seeds it.",
    fix="Seeds it with torch's own seed, and draws no random number. Opt-in, because a run that "
    "began without it would resume in another order.",
    affects=releases("accelerate", since="0.14", fixed="0.24")
    | releases("accelerate", since="0.30", fixed="1.6"),
    links=["https://github.com/huggingface/accelerate/issues/3398"],
    default=False,
    unpatched="every seed gave the same order of data.",
    limits="A job that sets no seed gets a new order at each start, as in plain PyTorch. With "
    '"generator" taken out of `rng_types`, the loader is left alone.',
    fingerprint=Fingerprint(
        PREPARE,
        digests=["089bcfac9ae8", "4ac124c91608", "78fe2893c3c9", "ca874d63cebc", "f9b703f925a1"],
    ),
)


@patch.wrap(PREPARE)
def seed_the_sampler(original: Original, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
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
        generator.manual_seed(torch.initial_seed())
        patch.trigger()
    return prepared
