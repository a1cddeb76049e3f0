"""The state of the generator from which Trainer's sampler draws an epoch's order."""

from __future__ import annotations

import base64
import json
from pathlib import Path
from typing import Any

import torch

from trainfix.core.declaration import Patch
from trainfix.core.errors import TrainfixError, describe, warn
from trainfix.patches._footing.files import NAME as NOTE
from trainfix.patches.transformers._loader import loader_of, samplers_of

NAME = "trainfix_order.json"


class EpochOrder:
    def __init__(self, patch: Patch, trainer: Any, checkpoint: Any) -> None:
        self.trainer, self._patch, self._checkpoint = trainer, patch, checkpoint
        self._sampler: Any = None
        self._at_the_start: Any = None
        self._ranks_own: Any = None
        self._by_epoch: int | None = None  # the epoch, in a run that seeds each by its number
        self._restored: Any = None
        self._awaits_trainers_restore = False

    def before_the_callbacks(self) -> None:
        """Between epochs the generator is put back first, since one of them may seed it."""
        samplers = samplers_of(loader_of(self.trainer))
        self._sampler = next(filter(_draws_on, samplers), None)
        epoch = self.trainer.state.epoch or 0
        if self._checkpoint and not epoch % 1 and getattr(self._sampler, "generator", None):
            saved = _read(Path(self._checkpoint, NAME), epoch)
            if saved and not saved["by_epoch"]:
                self._restore(saved["now"])

    def begin_an_epoch(self) -> None:
        checkpoint, self._checkpoint = self._checkpoint, None
        if self._sampler is None:
            return
        if self._by_epoch is not None:
            self._seed_by(self._by_epoch + 1)
        is_placed = bool(checkpoint) and self._resume(Path(checkpoint))
        if self._sampler.generator is None and not is_placed:
            self._follow_the_first_rank(is_restored_later=bool(checkpoint))
        self._at_the_start = self._generator.get_state()
        if checkpoint and self._restored is not None and self._restored.equal(self._at_the_start):
            self._patch.trigger()

    def after_trainers_restore(self) -> None:
        """Between epochs it comes before the draw, and gives each rank its own state."""
        if self._awaits_trainers_restore:
            self._awaits_trainers_restore = False
            self._follow_the_first_rank(is_restored_later=False)
            self._at_the_start = self._generator.get_state()

    def give_back_the_ranks_state(self) -> None:
        if self._ranks_own is not None:
            torch.set_rng_state(self._ranks_own)
            self._ranks_own = None

    def save(self, folder: str) -> None:
        if self._sampler is not None:
            states = {"start": self._at_the_start, "now": self._generator.get_state()}
            saved = {
                name: base64.b64encode(bytes(states[name].tolist())).decode() for name in states
            }
            place = {"epoch": self.trainer.state.epoch, "by_epoch": self._by_epoch is not None}
            Path(folder, NAME).write_text(json.dumps({"format": 1, **place, **saved}), "utf-8")

    @property
    def _generator(self) -> Any:
        own = self._sampler.generator
        return torch.default_generator if own is None else own

    def _resume(self, checkpoint: Path) -> bool:
        """Return False if the ranks have yet to agree on the order of this epoch."""
        epoch = self.trainer.state.epoch or 0
        is_inside = bool(epoch % 1) and not self.trainer.args.ignore_data_skip
        saved = _read(checkpoint / NAME, epoch)
        if saved["by_epoch"] if saved else self._was_seeded_by_epoch(checkpoint):
            self._seed_by(int(epoch))
            return True
        if not is_inside:
            self._awaits_trainers_restore = self._sampler.generator is None
            return True
        if saved is None:
            if epoch > 1:
                warn(
                    f"{checkpoint} holds no state of its sampler, so the rest of this epoch may "
                    "repeat some rows and leave out others. Later checkpoints will."
                )
            return False
        self._restore(saved["start"])
        return True

    def _restore(self, state: Any) -> None:
        if not state.equal(self._generator.get_state()):
            self._generator.set_state(state)
            self._restored = state

    def _was_seeded_by_epoch(self, checkpoint: Path) -> bool:
        """As the patch did up to trainfix 0.5, whose checkpoints have no note."""
        from transformers.trainer_pt_utils import LengthGroupedSampler

        is_grouped = type(self._sampler) is LengthGroupedSampler
        return is_grouped and self._patch.is_on() and not (checkpoint / NOTE).exists()

    def _seed_by(self, epoch: int) -> None:
        args, self._by_epoch = self.trainer.args, epoch
        seed = args.seed if args.data_seed is None else args.data_seed
        self._sampler.generator = torch.Generator().manual_seed(seed + epoch)

    def _follow_the_first_rank(self, is_restored_later: bool) -> None:
        """Each rank takes its share of the order that it draws, so all must draw the same."""
        from accelerate.data_loader import BatchSamplerShard
        from accelerate.utils import broadcast

        shard = getattr(loader_of(self.trainer), "batch_sampler", None)
        if not isinstance(shard, BatchSamplerShard) or self.trainer.args.world_size == 1:
            return
        own = torch.get_rng_state()
        first = broadcast(own.to(self.trainer.args.device, copy=True)).cpu()
        if not first.equal(own) and self._patch.corrects():
            self._ranks_own = None if is_restored_later else own
            torch.set_rng_state(first)


def _draws_on(sampler: Any) -> bool:
    """One that has `set_epoch` begins each epoch from its number."""
    generator = getattr(sampler, "generator", False)
    is_torchs = generator is None or isinstance(generator, torch.Generator)
    return is_torchs and not hasattr(sampler, "set_epoch")


def _read(path: Path, epoch: float) -> dict[str, Any] | None:
    """None if it is absent, or left from a checkpoint that was saved over."""
    if not path.exists():
        return None
    try:
        saved = json.loads(path.read_bytes())
        for name in ("start", "now"):
            numbers = list(base64.b64decode(saved[name]))
            saved[name] = torch.tensor(numbers, dtype=torch.uint8, device="cpu")
        return dict(saved, by_epoch=saved["by_epoch"]) if saved["epoch"] == epoch else None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise TrainfixError(
            f"cannot read {path}: {describe(error)}. Delete it to draw this epoch's order anew."
        ) from error
