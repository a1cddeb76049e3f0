from __future__ import annotations

from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers._library import NEWEST

SAVE = "transformers.trainer:Trainer._save_checkpoint"

patch = Patch(
    "transformers-resume-new-callback",
    summary="A resumed run fails at its first save if its checkpoint is older than 4.41, or than "
    "its early stopping",
    symptoms=[CRASH],
    cause="Trainer looks up each callback's earlier state before it stores the new one, and the "
    "resumed state has none.",
    fix="Adds the entries that are missing.",
    affects=releases("transformers", since="4.45", open_through=NEWEST),
    meets=occasional("a resume of an older run"),
    default_since="0.7.0",
    errors=["KeyError: 'TrainerControl'", "KeyError: 'EarlyStoppingCallback'"],
    fingerprint=Fingerprint(SAVE, digests=["0e7b10e44200", "7d8f1c8cb406", "9f2bf9c44f42"]),
)


@patch.wrap(SAVE)
def add_missing_entries(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    from transformers.trainer_callback import ExportableState

    callbacks = [*self.callback_handler.callbacks, self.control]
    names = [type(each).__name__ for each in callbacks if isinstance(each, ExportableState)]
    saved = self.state.stateful_callbacks
    for name in names if self.args.should_save else ():
        if name not in saved:
            saved[name] = [] if names.count(name) > 1 else {}  # Trainer fills it in
            patch.trigger()
    return original(self, *args, **kwargs)
