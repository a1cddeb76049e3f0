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
    limits="Each rank holds a second copy of the model on the host while it loads. Trainer still "
    "logs the missing keys. PEFT, DeepSpeed and FSDP have checkpoints of their own, and do not "
    "need it.",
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


def _read(model: Any, folder: Any, names: set[str]) -> dict[str, Any]:
    """Those that the checkpoint holds in some form."""
    import torch

    kinds = {weight.dtype for weight in model.parameters() if weight.is_floating_point()}
    dtype = kinds.pop() if len(kinds) == 1 else torch.float32
    options = {"config": copy.deepcopy(model.config), "torch_dtype": dtype}
    try:
        with torch.random.fork_rng(devices=[]):  # it initialises what the checkpoint lacks
            saved, report = type(model).from_pretrained(folder, output_loading_info=True, **options)
    except Exception as error:
        raise TrainfixError(
            f"Trainer found no weights for {len(names)} names in {folder}, such as {min(names)}, "
            f"and `from_pretrained` cannot read it: {describe(error)}. If they are meant to stay "
            f"as they are, turn {patch.id} off."
        ) from error
    weights = saved.state_dict()
    return {name: weights[name] for name in (names & weights.keys()) - set(report["missing_keys"])}
