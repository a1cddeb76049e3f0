"""Add a file to Trainer's checkpoints, on the ranks that write its state."""

from __future__ import annotations

import os
from typing import Any, Callable

from trainfix.core.declaration import Original, Patch
from trainfix.patches._lending import lent

SAVE = "transformers.trainer:Trainer._save_checkpoint"


def on_save(patch: Patch, write: Callable[[Any, str], None]) -> None:
    """`write(trainer, folder)` is called before the folder is renamed or uploaded."""

    @patch.wrap(SAVE)
    def with_the_state(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(self.args, "save_only_model", False):
            return original(self, *args, **kwargs)
        save_state = self.state.save_to_json

        def save_to_json(json_path: str) -> Any:
            write(self, os.path.dirname(json_path))
            return save_state(json_path)

        with lent(vars(self.state), "save_to_json", save_to_json):
            return original(self, *args, **kwargs)
