from __future__ import annotations

import contextlib
import json
from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge

SAVE = "transformers.trainer:Trainer._save_checkpoint"

patch = Patch(
    "transformers-callback-state-stale",
    summary="Early stopping resumes with all its patience: callbacks are saved as they began",
    symptoms=[SILENT],
    cause="Trainer reads the state of its callbacks once, before the first step.",
    fix="Reads it again for each checkpoint.",
    affects=releases(
        "transformers",
        since=Edge("4.41", "transformers.trainer_callback:ExportableState"),
        fixed="4.45",
    ),
    meets=occasional("a resume with early stopping"),
    default_since="0.6.0",
    unpatched="checkpoints held the callbacks' state from before the first step.",
    limits="Trainer restores it only with `restore_callback_states_from_checkpoint=True`. A state "
    "that JSON cannot hold, which later releases refuse, stays as it was.",
    fingerprint=Fingerprint(SAVE, digests=["0c5643ff4b6a", "87dfb61e5b8b"]),
)


@patch.wrap(SAVE)
def read_the_state_again(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    from transformers.trainer_callback import ExportableState, TrainerState

    callbacks, saved = self.callback_handler.callbacks, self.state.stateful_callbacks
    # One that was added since has never been asked, and may be unable to answer.
    known = [callback for callback in callbacks if type(callback).__name__ in saved]
    exportable = [callback for callback in known if isinstance(callback, ExportableState)]
    if exportable and self.args.should_save:
        for name, state in TrainerState(stateful_callbacks=exportable).stateful_callbacks.items():
            with contextlib.suppress(TypeError, ValueError):
                if json.dumps(state, sort_keys=True) != json.dumps(saved[name], sort_keys=True):
                    saved[name] = state
                    if self.args.restore_callback_states_from_checkpoint:  # else nothing reads it
                        patch.trigger()
    return original(self, *args, **kwargs)
