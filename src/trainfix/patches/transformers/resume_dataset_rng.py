from __future__ import annotations

import functools
import json
import os
import random
from typing import Any, Callable

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.errors import TrainfixError, describe
from trainfix.patches.transformers import _epochs
from trainfix.patches.transformers._library import NEWEST
from trainfix.patches.transformers._loader import loader_of

TRAINER = "transformers.trainer:Trainer"
BATCHES_BETWEEN_LOOKS = 32  # at data that has drawn nothing so far

patch = Patch(
    "transformers-resume-dataset-rng",
    summary="After a resume, a dataset or collator that draws random numbers gets other ones",
    symptoms=[SILENT],
    cause="Trainer restores the random state only after it has fetched the first batches. And the "
    "loader reads one batch ahead, so the checkpoint's state is too late for that one.",
    fix="Saves the state from before that batch beside Trainer's own, and restores each in its "
    "turn. While the data draws nothing, no file is added and the state is seldom read.",
    affects=releases("transformers", since="4.38", open_through=NEWEST, untested_since="0"),
    meets=occasional("a resume with random augmentation"),
    default_since="0.6.0",
    links=["https://github.com/huggingface/transformers/issues/39215"],
    unpatched="the resumed run drew other random numbers than the unbroken one.",
    limits="The checkpoint must be saved with the patch on. Data workers, streams and draws on a "
    "GPU are left alone. If a callback asks for a checkpoint, data that seldom draws may not have "
    "been seen to.",
    fingerprint=Fingerprint(
        f"{TRAINER}._load_rng_state",
        f"{TRAINER}._save_rng_state",
        digests=["588668dc30e0", "addf60a4566a", "c8d638821bb5", "f41cf104b1ff"],
    ),
)


class _Run(_epochs.Epochs):
    fetcher: Any = None  # this epoch's
    fetched = 0
    has_drawn = is_restored = False
    before_last_batch: Any = None  # unless that batch drew nothing

    def file_in(self, folder: Any) -> str:
        return os.path.join(folder, f"trainfix_data_rng_{self.trainer.args.process_index}.json")

    def trains_with(self, fetcher: Any) -> bool:
        loader = loader_of(self.trainer)
        return (
            getattr(loader, "num_workers", None) == 0
            and fetcher.dataset is loader.dataset
            and fetcher.collate_fn is loader.collate_fn
        )

    def is_worth_a_look(self) -> bool:
        """Reading the states takes as long as a hundredth of a very small model's step."""
        state = self.trainer.state
        is_save_due = state.save_steps and (state.global_step + 1) % state.save_steps == 0
        is_sampled = self.fetched % BATCHES_BETWEEN_LOOKS == 0
        return bool(self.has_drawn or self.is_restored or is_save_due or is_sampled)

    def fetch(self, fetch: Callable[[], Any]) -> Any:
        before = _states() if self.is_worth_a_look() else None
        batch = fetch()
        self.fetched += 1
        self.before_last_batch = None if before is None or before == _states() else before
        self.has_drawn |= self.before_last_batch is not None
        if self.is_restored and self.before_last_batch is not None:
            patch.trigger()
        return batch

    def fetch_the_first(self, fetch: Callable[[], Any]) -> Any:
        """Of a resumed epoch. accelerate's loader had read it before the checkpoint was saved."""
        from accelerate.data_loader import DataLoaderShard
        from torch.utils.data import DataLoader

        reads_with = type(loader_of(self.trainer)).__iter__
        if reads_with is DataLoader.__iter__:
            self.restore()
        if reads_with is not DataLoaderShard.__iter__:
            return self.fetch(fetch)
        found, path = _states(), self.file_in(self.checkpoint)
        if os.path.isfile(path):
            _load_states(path)
            patch.trigger()
        batch = self.fetch(fetch)
        if os.path.isfile(path):
            _set_states(found)  # a subclass may choose to restore nothing
        self.restore()
        return batch

    def restore(self) -> None:
        self.trainer._load_rng_state(self.checkpoint)
        self.is_restored = True


_current_run = _epochs.follow(patch, _Run)


@patch.wrap("torch.utils.data._utils.fetch:_MapDatasetFetcher.fetch")
def fetch_as_unbroken(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    run = _current_run()
    if run is None:
        return original(self, *args, **kwargs)
    fetch = functools.partial(original, self, *args, **kwargs)
    if run.awaits_the_loader and run.trains_with(self):
        run.awaits_the_loader, run.fetcher = False, self
        if run.skips_batches:
            return run.fetch_the_first(fetch)
    return run.fetch(fetch) if self is run.fetcher else fetch()


@patch.wrap(f"{TRAINER}._load_rng_state")
def restore_once(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    run = _current_run()
    if run is not None and run.trainer is self:
        was_restored, run.is_restored, run.skips_batches = run.is_restored, False, False
        if was_restored:
            return None
    return original(self, *args, **kwargs)


@patch.wrap(f"{TRAINER}._save_rng_state")
def save_the_earlier_state(original: Original, self: Any, output_dir: str) -> None:
    original(self, output_dir)
    run = _current_run()
    if run is None or run.trainer is not self:
        return
    path = run.file_in(output_dir)
    if run.before_last_batch is not None:
        with open(path, "w", encoding="utf-8") as file:
            json.dump(run.before_last_batch, file, default=list)
    elif os.path.isfile(path):  # of an earlier run
        os.remove(path)


def _states() -> list[Any]:
    """The arrays as views, which are quick to compare."""
    import numpy
    import torch

    state: Any = numpy.random.get_state(legacy=False)
    kind, inner = state["bit_generator"], state["state"]
    of_numpy: Any
    if kind == "MT19937":
        of_numpy = kind, inner["key"].data, inner["pos"], state["has_gauss"], state["gauss"]
    else:  # after `set_bit_generator`
        of_numpy = json.dumps(state, default=numpy.ndarray.tolist)
    return [random.getstate(), of_numpy, torch.get_rng_state().numpy().data]


def _set_states(states: list[Any]) -> None:
    import numpy
    import torch

    (version, keys, gauss), of_numpy, of_torch = states
    random.setstate((version, tuple(keys), gauss))
    if isinstance(of_numpy, str):
        numpy.random.set_state(json.loads(of_numpy))
    else:
        kind, words, *rest = of_numpy
        numpy.random.set_state((kind, list(words), *rest))
    torch.set_rng_state(torch.tensor(list(of_torch), dtype=torch.uint8, device="cpu"))


def _load_states(path: str) -> None:
    try:
        with open(path, encoding="utf-8") as file:
            _set_states(json.load(file))
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise TrainfixError(
            f"cannot read {path}: {describe(error)}. Delete it to draw one batch anew."
        ) from error
