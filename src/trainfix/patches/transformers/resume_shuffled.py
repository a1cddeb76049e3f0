from __future__ import annotations

import collections
from pathlib import Path
from typing import Any, Iterator

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.errors import warn
from trainfix.patches.transformers import _checkpoint_files, _epochs
from trainfix.patches.transformers._loader import loader_of

SAMPLERS = "torch.utils.data.sampler"
FILE = "trainfix_shuffle_state.bin"

patch = Patch(
    "transformers-resume-shuffled",
    summary="A run that resumes inside an epoch shuffles it anew, so rows repeat or are lost",
    symptoms=[SILENT],
    cause="The sampler draws each epoch's order from a generator, and a checkpoint does not hold "
    "the state that this had when the epoch began.",
    fix="Saves that state in the checkpoint, and draws the resumed epoch's order from it. An "
    "unbroken run keeps its order.",
    affects=releases("transformers", since="4.31", fixed="4.38", untested_since="0"),
    unpatched="the rest of the resumed epoch was shuffled anew, so rows repeated or were lost.",
    limits="A checkpoint that was saved without the patch does not hold the order. It resumes as "
    "it does without trainfix, with a warning. Only torch's `RandomSampler`, "
    "`SubsetRandomSampler` and `WeightedRandomSampler` are followed.",
    fingerprint=Fingerprint("transformers.trainer:Trainer._inner_training_loop", digests=[]),
)


class _Run(_epochs.Epochs):
    epoch_start: Any = None  # the generator's state, before it drew this epoch's order
    # Of a sampler's own generator at a resume: where Trainer had left it, and where it was put.
    as_replayed: Any = None
    at_epoch_end: Any = None

    def sampler(self) -> Any:
        """None for one that may have more state than its generator's."""
        holder = loader_of(self.trainer)
        while getattr(holder, "batch_sampler", None) is not None:
            holder = holder.batch_sampler
        sampler: Any = getattr(holder, "sampler", None)
        if type(sampler).__module__ != SAMPLERS or not hasattr(sampler, "generator"):
            return None
        # Each rank has a global generator of its own, and only one rank's state is saved.
        return None if sampler.generator is None and self.trainer.args.world_size > 1 else sampler

    def saved_start(self) -> Any:
        import torch

        path = Path(self.checkpoint or "", FILE)
        if self.checkpoint is None or self.trainer.args.ignore_data_skip or not path.is_file():
            return None
        return torch.tensor(list(path.read_bytes()), dtype=torch.uint8, device="cpu")

    def before_epoch(self) -> None:
        """Trainer restores the global generator for a new epoch, but not a sampler's own."""
        sampler: Any = None if self.begun else self.sampler()
        saved = None if getattr(sampler, "generator", None) is None else self.saved_start()
        if saved is not None:
            self.as_replayed = sampler.generator.get_state()
            sampler.generator.set_state(saved)
            collections.deque(sampler, maxlen=0)
            self.at_epoch_end = sampler.generator.get_state()

    def shuffle(self, original: Original, sampler: Any) -> Iterator[int]:
        import torch

        if self.awaits_the_loader:
            self.awaits_the_loader = False
            generator = sampler.generator or torch.default_generator
            if self.begun == 1 and self.checkpoint is not None:
                self.resume(generator, is_global=sampler.generator is None)
            self.epoch_start = generator.get_state()
        yield from original(sampler)

    def resume(self, generator: Any, is_global: bool) -> None:
        found, saved = generator.get_state(), self.saved_start()
        is_ours = self.at_epoch_end is not None and found.equal(self.at_epoch_end)
        unpatched = self.as_replayed if is_ours else found
        if self.skips_batches and saved is not None:
            generator.set_state(saved)
        elif self.skips_batches and is_global and self.trainer.state.epoch >= 1:
            warn(
                f"{patch.id}: {self.checkpoint} does not hold the order of its epoch. The rest of "
                "that epoch is shuffled anew, so some rows repeat and others are left out. A "
                "checkpoint from an epoch's end avoids that."
            )
        if not generator.get_state().equal(unpatched):
            patch.trigger()


_current_run = _epochs.follow(patch, _Run)


@patch.wrap(f"{SAMPLERS}:RandomSampler.__iter__")
@patch.wrap(f"{SAMPLERS}:SubsetRandomSampler.__iter__")
@patch.wrap(f"{SAMPLERS}:WeightedRandomSampler.__iter__")
def shuffle_as_unbroken(original: Original, self: Any) -> Any:
    run = _current_run()
    return (
        original(self) if run is None or run.sampler() is not self else run.shuffle(original, self)
    )


def _save_the_epochs_start(trainer: Any, folder: str) -> None:
    run = _current_run()
    if run is not None and run.trainer is trainer and run.epoch_start is not None:
        Path(folder, FILE).write_bytes(bytes(run.epoch_start.tolist()))


_checkpoint_files.on_save(patch, _save_the_epochs_start)
