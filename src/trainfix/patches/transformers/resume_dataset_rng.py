from __future__ import annotations

import json
import os
import random
from contextvars import ContextVar
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers._library import NEWEST
from trainfix.patches.transformers._loader import loader_of

TRAINER = "transformers.trainer:Trainer"

patch = Patch(
    "transformers-resume-dataset-rng",
    summary="After a resume, a dataset or collator that draws random numbers gets other ones",
    symptoms=[SILENT],
    cause="Trainer restores the random state only after it has fetched the first batches. And the "
    "loader reads one batch ahead, so the checkpoint's state is too late for that one.",
    fix="Saves the state from before that batch beside Trainer's own, and restores each in its "
    "turn. Opt-in, because it adds a file to a checkpoint and reads the state at every batch.",
    affects=releases("transformers", since="4.38", open_through=NEWEST, untested_since="0"),
    links=["https://github.com/huggingface/transformers/issues/39215"],
    default=False,
    unpatched="the resumed run drew other random numbers than the unbroken one.",
    limits="The checkpoint must be saved with the patch on. Data workers, streams and draws on a "
    "GPU are left alone.",
    fingerprint=Fingerprint(
        f"{TRAINER}._load_rng_state",
        f"{TRAINER}._save_rng_state",
        digests=["588668dc30e0", "addf60a4566a", "c8d638821bb5", "f41cf104b1ff"],
    ),
)


class _Run:
    def __init__(self, trainer: Any, checkpoint: str | None) -> None:
        self.trainer, self.checkpoint = trainer, checkpoint
        self.before_last_batch: Any = None  # unless that batch drew nothing
        self.awaits_first_batch = self.is_restored = False

    def file_in(self, folder: str) -> str:
        return os.path.join(folder, f"trainfix_data_rng_{self.trainer.args.process_index}.json")

    def fetches_with(self, fetcher: Any) -> bool:
        loader = loader_of(self.trainer)
        return (
            getattr(loader, "num_workers", None) == 0
            and fetcher.dataset is loader.dataset
            and fetcher.collate_fn is loader.collate_fn
        )


_run: ContextVar[_Run | None] = ContextVar("run", default=None)


@patch.wrap(f"{TRAINER}._inner_training_loop")
def follow_the_run(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    token = _run.set(_Run(self, kwargs.get("resume_from_checkpoint")))
    try:
        return original(self, *args, **kwargs)
    finally:
        _run.reset(token)


@patch.wrap("accelerate.data_loader:skip_first_batches")
def note_the_skip(original: Original, *args: Any, **kwargs: Any) -> Any:
    run = _run.get()
    if run is not None and run.checkpoint is not None:
        run.awaits_first_batch = True
    return original(*args, **kwargs)


@patch.wrap("torch.utils.data._utils.fetch:_MapDatasetFetcher.fetch")
def fetch_as_unbroken(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    run = _run.get()
    if run is None or not run.fetches_with(self):
        return original(self, *args, **kwargs)
    checkpoint = run.checkpoint if run.awaits_first_batch else None
    run.awaits_first_batch = False
    if checkpoint is not None and os.path.isfile(run.file_in(checkpoint)):
        with open(run.file_in(checkpoint), encoding="utf-8") as file:
            _restore(json.load(file))
    before = _states()
    batch = original(self, *args, **kwargs)
    run.before_last_batch = None if before == _states() else before
    if checkpoint is not None:
        run.trainer._load_rng_state(checkpoint)
        run.is_restored = True
    if run.is_restored and run.before_last_batch is not None:
        patch.trigger()
    return batch


@patch.wrap(f"{TRAINER}._load_rng_state")
def restore_once(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    run = _run.get()
    if run is not None and run.trainer is self:
        was_restored = run.is_restored
        run.awaits_first_batch, run.is_restored, run.checkpoint = False, False, None
        if was_restored:
            return None
    return original(self, *args, **kwargs)


@patch.wrap(f"{TRAINER}._save_rng_state")
def save_the_earlier_state(original: Original, self: Any, output_dir: str) -> None:
    original(self, output_dir)
    run = _run.get()
    if run is not None and run.trainer is self and run.before_last_batch is not None:
        with open(run.file_in(output_dir), "w", encoding="utf-8") as file:
            json.dump(run.before_last_batch, file)


def _states() -> list[Any]:
    import numpy
    import torch

    kind, keys, *rest = numpy.random.get_state()
    return [random.getstate(), (kind, keys.tolist(), *rest), torch.get_rng_state().tolist()]


def _restore(states: list[Any]) -> None:
    import numpy
    import torch

    (version, keys, gauss), of_numpy, of_torch = states
    random.setstate((version, tuple(keys), gauss))
    numpy.random.set_state(tuple(of_numpy))
    torch.set_rng_state(torch.tensor(of_torch, dtype=torch.uint8, device="cpu"))
