from __future__ import annotations

from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import ORDER
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches.transformers._loader import samplers_of

LOADER = "transformers.trainer:Trainer.get_train_dataloader"

patch = Patch(
    "transformers-data-seed",
    summary="`data_seed` has no effect on the order of the data",
    symptoms=[SILENT],
    cause="Nothing reads it: accelerate's sampler takes torch's own seed.",
    fix="Gives that sampler `data_seed`, for the order that later releases give.",
    affects=releases("transformers", since="4.38", fixed="4.46", untested_since="4.31"),
    meets=occasional("data_seed"),
    default_since="0.6.0",
    links=["https://github.com/huggingface/transformers/issues/31818"],
    footing=ORDER,
    unpatched="`seed` set the order of the data, and `data_seed` did nothing.",
    limits="As in later releases, `group_by_length`, a stream and `use_seedable_sampler=False` "
    "still ignore it.",
    fingerprint=Fingerprint(
        "transformers.trainer:Trainer.create_accelerator_and_postprocess",
        digests=["75b60d6bfa7d", "9f547cfb2502", "ef7395737796"],
    ),
)
checkpoints.keep(patch)


@patch.wrap(LOADER)
def seed_the_new_loader(original: Original, self: Any) -> Any:
    loader = original(self)
    _seed(loader, self.args.data_seed)
    return loader


@patch.wrap("transformers.trainer_callback:CallbackHandler.on_train_begin")
def seed_a_subclass_loader(original: Original, self: Any, args: Any, *rest: Any, **kw: Any) -> Any:
    _seed(self.train_dataloader, args.data_seed)
    return original(self, args, *rest, **kw)


def _seed(loader: Any, seed: int | None) -> None:
    for sampler in samplers_of(loader) if seed is not None else ():
        is_seedable = type(sampler).__name__ == "SeedableRandomSampler"
        if is_seedable and getattr(sampler, "initial_seed", seed) != seed and patch.corrects():
            sampler.initial_seed = seed
