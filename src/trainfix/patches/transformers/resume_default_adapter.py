from __future__ import annotations

import os
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._lending import lent

LOAD = "transformers.trainer:Trainer._load_from_checkpoint"
DEFAULT = "default"
FILES = ("adapter_model.safetensors", "adapter_model.bin")

patch = Patch(
    "transformers-resume-default-adapter",
    summary="A PEFT model with a second adapter, as in DPO, resumes without its trained one",
    symptoms=[SILENT],
    cause="PEFT saves the adapter named `default` at the top of a checkpoint, and the others in "
    "folders. If Trainer finds a folder, it loads only those.",
    fix="Loads the adapter at the top before the first of them.",
    affects=releases("transformers", since="4.41", fixed="5.23") & releases("peft"),
    unpatched="the `default` adapter started again from its initial weights.",
    fingerprint=Fingerprint(LOAD, digests=[]),
)


@patch.wrap(LOAD)
def load_the_top_too(
    original: Original, self: Any, resume_from_checkpoint: Any, model: Any = None
) -> Any:
    target = self.model if model is None else model
    is_saved = any(os.path.isfile(os.path.join(resume_from_checkpoint, one)) for one in FILES)
    if not is_saved or DEFAULT not in getattr(target, "peft_config", ()):
        return original(self, resume_from_checkpoint, model)
    load, is_due = target.load_adapter, True

    def load_adapter(path: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal is_due
        if is_due and os.fspath(path) != os.fspath(resume_from_checkpoint):
            _load_default(target, load, resume_from_checkpoint)
        is_due = False
        return load(path, *args, **kwargs)

    with lent(vars(target), "load_adapter", load_adapter):
        return original(self, resume_from_checkpoint, model)


def _load_default(model: Any, load: Original, checkpoint: Any) -> None:
    weights = [one for name, one in model.named_parameters() if DEFAULT in name.split(".")]
    before = [one.detach().to("cpu", copy=True) for one in weights]
    load(checkpoint, DEFAULT, is_trainable=True)  # Trainer goes on to say which one trains
    if any(not one.detach().to(old).equal(old) for one, old in zip(weights, before)):
        patch.trigger()
