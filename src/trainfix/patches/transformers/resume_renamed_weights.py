from __future__ import annotations

import copy
from typing import Any, Callable

from trainfix.core.bug import common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.errors import TrainfixError, describe
from trainfix.patches._overrides import override_name
from trainfix.patches.transformers._library import NEWEST

TRAINER = "transformers.trainer:Trainer"

patch = Patch(
    "transformers-resume-renamed-weights",
    summary="A resumed vision-language model or mixture of experts does not get its saved weights",
    symptoms=[SILENT],
    cause="`save_pretrained` writes such weights under the names and shapes of the original "
    "release. Trainer loads the file as it is, logs that keys are missing, and goes on.",
    fix="Reads the weights that were missed with `from_pretrained`, which converts them.",
    affects=releases("transformers", since="4.52.4", open_through=NEWEST),
    meets=common("a resume of a VLM or of experts"),
    default_since="0.7.0",
    links=["https://github.com/huggingface/transformers/issues/43701"],
    unpatched="those weights stayed as they were before a resume or `load_best_model_at_end`.",
    limits="It acts when a checkpoint lacks names of the model and holds others. Each rank then "
    "loads a second copy on the host, and stops if `from_pretrained` cannot rebuild your model. "
    "It does not undo a `key_mapping` of yours. Trainer still logs the missing keys. PEFT, "
    "DeepSpeed and FSDP do not need it.",
    fingerprint=Fingerprint(
        f"{TRAINER}._load_from_checkpoint", digests=["e483179dc98f", "9f470d5df662"]
    ),
)


@patch.wrap(f"{TRAINER}._load_from_checkpoint")
def resume(original: Original, self: Any, resume_from_checkpoint: Any, model: Any = None) -> Any:
    loaded = self.model if model is None else model
    folder = resume_from_checkpoint
    return _load_all(loaded, folder, lambda: original(self, folder, model))


@patch.wrap(f"{TRAINER}._load_best_model")
def load_the_best(original: Original, self: Any) -> Any:
    return _load_all(self.model, self.state.best_model_checkpoint, lambda: original(self))


def _load_all(model: Any, folder: Any, load: Callable[[], Any]) -> Any:
    from transformers import PreTrainedModel

    if not isinstance(model, PreTrainedModel):
        return load()
    given: set[str] = set()
    unexpected: set[str] = set()
    load_state_dict = model.load_state_dict

    def note_keys(state_dict: Any, *args: Any, **kwargs: Any) -> Any:  # once for each shard
        result = load_state_dict(state_dict, *args, **kwargs)
        given.update(state_dict)
        unexpected.update(getattr(result, "unexpected_keys", ()))
        return result

    with override_name(vars(model), "load_state_dict", note_keys):
        result = load()
    missed = _not_loaded(model, given) if unexpected else set()
    converted = _read(model, folder, missed) if missed else {}
    if converted:
        patch.trigger(by=len(converted) / len(model.state_dict()), of="the weights")
        model.load_state_dict(converted, strict=False)
    return result


def _not_loaded(model: Any, given: set[str]) -> set[str]:
    """A tied weight is saved under one of its names."""
    own = model.state_dict(keep_vars=True)
    loaded = {id(own[name]) for name in given & own.keys()}
    return {name for name, tensor in own.items() if id(tensor) not in loaded}


class _NoNames:
    """Stands for a list on a class, which its instances cannot fill either."""

    def __get__(self, *_: Any) -> set[str]:
        return set()

    def __set__(self, *_: Any) -> None:
        pass


def _read(model: Any, folder: Any, names: set[str]) -> dict[str, Any]:
    """Those that the checkpoint holds in some form."""
    try:
        weights, report = _rebuild(model, folder, names)
    except Exception as error:
        raise _unread(folder, names, f"cannot read it: {describe(error)}") from error
    added = names & set(report["unexpected_keys"])
    if added:
        raise _unread(folder, added, "does not build the modules that they were saved from")
    return {name: weights[name] for name in (names & weights.keys()) - set(report["missing_keys"])}


def _rebuild(model: Any, folder: Any, names: set[str]) -> tuple[Any, Any]:
    from unittest import mock

    import torch

    own = model.state_dict()  # buffers too: they may be wider than the parameters
    kinds = {own[name].dtype for name in names if own[name].is_floating_point()}
    dtype = kinds.pop() if len(kinds) == 1 else torch.float32
    options = {"config": copy.deepcopy(model.config), "torch_dtype": dtype}
    # It draws at random what the checkpoint lacks, and has to report all of that.
    report_all = mock.patch.object(type(model), "_keys_to_ignore_on_load_missing", _NoNames())
    with torch.random.fork_rng(devices=[]), report_all:
        saved, report = type(model).from_pretrained(folder, output_loading_info=True, **options)
    return saved.state_dict(), report


def _unread(folder: Any, names: set[str], why: str) -> TrainfixError:
    return TrainfixError(
        f"Trainer found no weights for {len(names)} names in {folder}, such as {min(names)}, and "
        f"`from_pretrained` {why}. If they are meant to stay as they are, turn {patch.id} off."
    )
