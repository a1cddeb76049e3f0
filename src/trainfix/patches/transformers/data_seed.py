from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases

LOADER = "transformers.trainer:Trainer.get_train_dataloader"

patch = Patch(
    "transformers-data-seed",
    summary="`data_seed` has no effect on the order of the data",
    symptoms=[SILENT],
    cause="Nothing reads it: accelerate's sampler takes torch's own seed.",
    fix="Gives that sampler `data_seed`, for the order that later releases give. Opt-in, because "
    "a run that began without it would resume in another order.",
    affects=releases("transformers", since="4.38", fixed="4.46", untested_since="4.31"),
    links=["https://github.com/huggingface/transformers/issues/31818"],
    default=False,
    unpatched="`seed` set the order of the data, and `data_seed` did nothing.",
    limits="As in later releases, `group_by_length`, a stream and `use_seedable_sampler=False` "
    "still ignore it.",
    fingerprint=Fingerprint(
        "transformers.trainer:Trainer.create_accelerator_and_postprocess",
        digests=["75b60d6bfa7d", "9f547cfb2502", "ef7395737796"],
    ),
)


@patch.wrap(LOADER)
def seed_the_new_loader(original: Original, self: Any) -> Any:
    loader = original(self)
    _seed(loader, self.args.data_seed)
    return loader


@patch.wrap("transformers.trainer_callback:CallbackHandler.on_train_begin")
def seed_a_subclass_loader(original: Original, self: Any, args: Any, *rest: Any, **kw: Any) -> Any:
    _seed(self.train_dataloader, args.data_seed)
    return original(self, args, *rest, **kw)


def _seed(holder: Any, seed: int | None) -> None:
    if holder is None or seed is None:
        return
    if type(holder).__name__ == "SeedableRandomSampler":
        if getattr(holder, "initial_seed", seed) != seed:
            holder.initial_seed = seed
            patch.trigger()
        return
    for name in ("sampler", "batch_sampler"):
        _seed(getattr(holder, name, None), seed)
