from __future__ import annotations

import inspect
import os
from typing import Any

from trainfix.core.bug import Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.errors import describe, warn
from trainfix.patches._overrides import override_name

SAVE = "transformers.trainer:Trainer._save_checkpoint"
FILE = "scaler.pt"  # where later releases keep it

patch = Patch(
    "transformers-resume-loss-scale",
    summary="An fp16 run resumes with the initial loss scale, and skips steps until it comes down",
    symptoms=[SILENT],
    cause="The gradient scaler is accelerate's, and Trainer neither saves nor loads it.",
    fix=f"Saves its state as `{FILE}`, as later releases do, and loads it at a resume.",
    affects=releases("transformers", since="4.31", fixed="4.49", untested_since="0"),
    meets=occasional("a resume in fp16", Trait.FP16),
    default_since="0.6.0",
    unpatched="the resumed run began again with the initial loss scale.",
    limits="A checkpoint that was saved without the patch has no scale to load.",
    fingerprint=Fingerprint(SAVE, digests=["0e7b10e44200", "bd5c0ac6c3b9", "f777e0d6793d"]),
)


@patch.wrap(SAVE)
def save_the_scaler(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    import torch

    scaler, save_state = _scaler_of(self), self.state.save_to_json
    if scaler is None or getattr(self.args, "save_only_model", False):
        return original(self, *args, **kwargs)

    def save_to_json(json_path: str) -> Any:
        """Called on the ranks that write, before the folder is renamed or uploaded."""
        torch.save(scaler.state_dict(), os.path.join(os.path.dirname(json_path), FILE))
        return save_state(json_path)

    with override_name(vars(self.state), "save_to_json", save_to_json):
        return original(self, *args, **kwargs)


@patch.wrap("transformers.trainer:Trainer._load_optimizer_and_scheduler")
def load_the_scaler(original: Original, self: Any, checkpoint: Any) -> Any:
    result, scaler = original(self, checkpoint), _scaler_of(self)
    if scaler is None or checkpoint is None:
        return result
    saved, state = _read(os.path.join(checkpoint, FILE)), scaler.state_dict()
    # A script that saves the scaler itself may have written anything under that name.
    if isinstance(saved, dict) and saved.keys() == state.keys() and saved != state:
        scaler.load_state_dict(saved)
        patch.trigger(by=saved["scale"] / state["scale"] - 1, of="the loss scale")
    return result


def _read(path: str) -> Any:
    import torch

    if not os.path.isfile(path):
        return None
    is_restrictable = "weights_only" in inspect.signature(torch.load).parameters  # from torch 1.13
    options: dict[str, Any] = {"weights_only": True} if is_restrictable else {}
    try:
        return torch.load(path, **options)
    except Exception as error:  # Trainer alone would resume
        warn(f"{patch.id}: the loss scale is not restored from {path}: {describe(error)}")
        return None


def _scaler_of(trainer: Any) -> Any:
    """With `sharded_ddp` Trainer has a scaler of its own, which it does save."""
    scaler = getattr(trainer.accelerator, "scaler", None)
    is_in_use = scaler is not None and scaler.is_enabled()
    return scaler if is_in_use and not getattr(trainer, "do_grad_scaling", False) else None
