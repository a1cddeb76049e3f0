from __future__ import annotations

import os
from typing import Any, Iterator

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name

LOAD = "transformers.trainer:Trainer._load_from_checkpoint"
DEFAULT = "default"
FILES = ("adapter_model.safetensors", "adapter_model.bin")
ENCODERS = ("mlp_head", "transform")  # of p-tuning, and of prefix tuning with a projection

patch = Patch(
    "transformers-resume-default-adapter",
    summary="A PEFT model with a second adapter, as in DPO, resumes without its trained one",
    symptoms=[SILENT],
    cause="PEFT saves the adapter named `default` at the top of a checkpoint, and the others in "
    "folders. If Trainer finds a folder, it loads only those.",
    fix="Loads the adapter at the top before the first of them. A prompt with an encoder is "
    "left alone, since PEFT does not save its weights.",
    affects=releases("transformers", since="4.41", fixed="5.23") & releases("peft"),
    meets=occasional("a resume with two PEFT adapters"),
    default_since="0.4.0",
    unpatched="the `default` adapter started again from its initial weights.",
    fingerprint=Fingerprint(LOAD, digests=["3ceae24659dd", "6359aa6aa120"]),
)


@patch.wrap(LOAD)
def load_the_top_too(
    original: Original, self: Any, resume_from_checkpoint: Any, model: Any = None
) -> Any:
    target = self.model if model is None else model
    load = getattr(target, "load_adapter", None)
    if load is None or not _is_only_at_the_top(resume_from_checkpoint):
        return original(self, resume_from_checkpoint, model)
    is_due = True

    def load_adapter(path: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal is_due
        is_first, is_due = is_due, False
        if is_first and os.fspath(path) != os.fspath(resume_from_checkpoint) and _can_load(target):
            _load_default(target, load, resume_from_checkpoint)
        return load(path, *args, **kwargs)

    with override_name(vars(target), "load_adapter", load_adapter):
        return original(self, resume_from_checkpoint, model)


def _is_only_at_the_top(checkpoint: Any) -> bool:
    """Trainer does load a copy that the user has put in a folder named `default`."""
    at_the_top, in_a_folder = (
        any(os.path.isfile(os.path.join(checkpoint, folder, file)) for file in FILES)
        for folder in ("", DEFAULT)
    )
    return at_the_top and not in_a_folder


def _can_load(model: Any) -> bool:
    """Of a prompt with an encoder PEFT saves the output, which would spoil the embedding."""
    if DEFAULT not in model.peft_config:
        return False
    prompts: Any = getattr(model, "prompt_encoder", ())
    return DEFAULT not in prompts or not any(
        hasattr(prompts[DEFAULT], encoder) for encoder in ENCODERS
    )


def _load_default(model: Any, load: Original, checkpoint: Any) -> None:
    before = [weight.to("cpu", copy=True) for weight in _weights(model)]
    # The flag only keeps PEFT from calling eval(): Trainer goes on to say which adapter trains.
    # The cast would widen an adapter that the user keeps in half precision.
    load(checkpoint, DEFAULT, is_trainable=True, autocast_adapter_dtype=False)
    if any(not weight.cpu().equal(old) for weight, old in zip(_weights(model), before)):
        patch.trigger()


def _weights(model: Any) -> Iterator[Any]:
    """The part of the default adapter that this rank holds."""
    for name, weight in model.named_parameters():
        if DEFAULT in name.split(".") and not weight.is_meta:
            yield (weight.to_local() if hasattr(weight, "to_local") else weight).detach()
