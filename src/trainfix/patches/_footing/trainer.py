"""A run of transformers' Trainer has the footing of the checkpoint that it resumes."""

from __future__ import annotations

import json
import os
import weakref
from pathlib import Path
from typing import Any, Mapping

from trainfix.core import footing
from trainfix.core.declaration import Original, Patch

STATE = "trainer_state.json"

_trainers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # that have run


def keep(patch: Patch) -> None:
    patch.wrap("transformers.trainer:Trainer.train", optional=True)(_on_its_footing)
    patch.wrap("transformers.trainer_callback:TrainerState.save_to_json", optional=True)(_with_note)


def _on_its_footing(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    from trainfix.patches._footing import files

    asked = args[0] if args else kwargs.get("resume_from_checkpoint", kwargs.get("model_path"))
    folder, _trainers[id(self)] = _folder_of(asked, self.args), self
    with footing.run():
        state = _state_in(folder) if folder else None
        if state is not None:
            files.resume(folder, _sealed(state))
        try:
            return original(self, *args, **kwargs)
        finally:  # the script may save the state after `train`
            footing.resume(footing.note(), self.state)


def _with_note(original: Original, self: Any, json_path: Any) -> Any:
    """First, so that no checkpoint has a state and no note."""
    from trainfix.patches._footing import files

    is_an_edit = os.path.exists(json_path) and all(
        trainer.state is not self for trainer in _trainers.values()
    )
    if os.path.basename(json_path) == STATE and not is_an_edit:
        seals = map(_sealed, (vars(self), {**vars(self), "log_history": []}))
        files.write(os.path.dirname(json_path), footing.note(self), *seals)
    return original(self, json_path)


def _folder_of(asked: Any, args: Any) -> Any:
    from transformers.trainer_utils import get_last_checkpoint

    if asked is True:
        return get_last_checkpoint(args.output_dir) if os.path.isdir(args.output_dir) else None
    return asked if isinstance(asked, (str, os.PathLike)) else None


def _state_in(folder: Any) -> Any:
    """With none, Trainer takes the weights and starts afresh. A damaged one it refuses itself."""
    try:
        return dict(json.loads(Path(folder, STATE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _sealed(state: Mapping[str, Any]) -> bytes:
    """Not all of it: people edit that file, to save at other intervals or to empty its log."""
    logged = [entry for entry in state.get("log_history") or () if isinstance(entry, Mapping)]
    losses = [entry["loss"] for entry in logged if "loss" in entry]
    place = [*map(state.get, ("global_step", "epoch", "total_flos")), losses[-1:]]
    # An editor may write 1.0 as 1.
    return json.dumps(json.loads(json.dumps(place, default=str), parse_int=float)).encode()
