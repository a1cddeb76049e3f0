from __future__ import annotations

import inspect
import os
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers import _checkpoint_files

FILE = "scaler.pt"  # where later releases keep it

patch = Patch(
    "transformers-resume-loss-scale",
    summary="An fp16 run resumes with the initial loss scale, and skips steps until it comes down",
    symptoms=[SILENT],
    cause="The gradient scaler is accelerate's, and Trainer neither saves nor loads it.",
    fix=f"Saves its state as `{FILE}`, as later releases do, and loads it at a resume.",
    affects=releases("transformers", since="4.31", fixed="4.49", untested_since="0"),
    unpatched="the resumed run began again with the initial loss scale.",
    limits="A checkpoint that was saved without the patch has no scale to load.",
    fingerprint=Fingerprint(_checkpoint_files.SAVE, digests=[]),
)


@patch.wrap("transformers.trainer:Trainer._load_optimizer_and_scheduler")
def load_the_scaler(original: Original, self: Any, checkpoint: Any) -> Any:
    import torch

    result, scaler = original(self, checkpoint), _scaler_of(self)
    if scaler is None or checkpoint is None or not os.path.isfile(os.path.join(checkpoint, FILE)):
        return result
    is_restrictable = "weights_only" in inspect.signature(torch.load).parameters  # from torch 1.13
    options: dict[str, Any] = {"weights_only": True} if is_restrictable else {}
    saved = torch.load(os.path.join(checkpoint, FILE), **options)
    if saved and saved != scaler.state_dict():
        by = saved["scale"] / scaler.get_scale() - 1
        scaler.load_state_dict(saved)
        patch.trigger(by=by, of="the loss scale")
    return result


def _save_the_scaler(trainer: Any, folder: str) -> None:
    import torch

    scaler = _scaler_of(trainer)
    if scaler is not None:
        torch.save(scaler.state_dict(), os.path.join(folder, FILE))


def _scaler_of(trainer: Any) -> Any:
    """With `sharded_ddp` Trainer has a scaler of its own, which it does save."""
    scaler = getattr(trainer.accelerator, "scaler", None)
    is_in_use = scaler is not None and scaler.is_enabled()
    return scaler if is_in_use and not getattr(trainer, "do_grad_scaling", False) else None


_checkpoint_files.on_save(patch, _save_the_scaler)
