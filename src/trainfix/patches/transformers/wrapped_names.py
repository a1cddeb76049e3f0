from __future__ import annotations

import contextvars
import sys
from typing import Any, ContextManager

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_attributes, override_name
from trainfix.patches._saving.call import OF_MODEL, SAVE_MODEL, Save, State
from trainfix.patches._saving.context import set_for_now
from trainfix.patches._saving.names import outer_prefix
from trainfix.patches.transformers._library import NEWEST

TRAINER = "transformers.trainer:Trainer"

patch = Patch(
    "transformers-wrapped-names",
    summary="A compiled model is saved under names that `from_pretrained` does not know",
    symptoms=[SILENT],
    cause="`torch.compile` puts `_orig_mod.` before each name in a state, and DDP `module.`. "
    "Trainer and `save_pretrained` write such names, and a load then finds none of them.",
    fix="Takes the prefix off. When Trainer resumes, it matches the names to its model, "
    "compiled or not.",
    affects=releases("transformers", since="4.31", open_through=NEWEST, untested_since="0"),
    meets=occasional("a model that the script compiles"),
    default_since="0.7.0",
    errors=["['_orig_mod."],
    unpatched="no saved weight was found again under its name.",
    limits="Trainer's checkpoints keep the prefix, so that they resume without trainfix: export "
    "with `save_model`. The names of parts that were compiled one by one are left alone.",
    fingerprint=Fingerprint(SAVE_MODEL, digests=["6dde8e1a1c59", "6f93f33a6b15", "84c62a03de8b"]),
)
_is_checkpoint = contextvars.ContextVar("is_checkpoint", default=False)


@patch.wrap(SAVE_MODEL)
def save_own_names(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    save = Save(original, self, OF_MODEL, args, kwargs)
    prefix = outer_prefix(save.state or ())
    if not save.state or not prefix or _is_checkpoint.get():
        return save.unchanged()
    return save.with_state(_renamed(save.state, self))


@patch.wrap(f"{TRAINER}._save", optional=True)
def save_the_inner_model(
    original: Original, self: Any, output_dir: Any = None, state_dict: Any = None
) -> Any:
    """Older releases do not look inside, and write a bare state with no configuration."""
    from transformers import PreTrainedModel

    known = PreTrainedModel, getattr(sys.modules.get("peft"), "PeftModel", PreTrainedModel)
    # Not by `getattr`, which PEFT's model passes on to a compiled model inside it.
    inner = dict(self.model.named_children()).get("_orig_mod")
    if _is_checkpoint.get() or not isinstance(inner, known):
        return original(self, output_dir, state_dict)
    if state_dict is None:
        patch.trigger()
    with override_attributes(self, model=inner):
        return original(self, output_dir, state_dict)


@patch.wrap(f"{TRAINER}._save_checkpoint", optional=True)
def note_the_checkpoint(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    with set_for_now(_is_checkpoint, bool(_prefix_of(self.model))):
        return original(self, *args, **kwargs)


@patch.wrap(f"{TRAINER}._load_from_checkpoint", optional=True)
def resume(original: Original, self: Any, resume_from_checkpoint: Any, model: Any = None) -> Any:
    with _matching_names(self.model if model is None else model):
        return original(self, resume_from_checkpoint, model)


def _matching_names(model: Any) -> ContextManager[None]:
    load = model.load_state_dict

    def load_state_dict(state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        return load(_renamed(state_dict, model), *args, **kwargs)

    return override_name(vars(model), "load_state_dict", load_state_dict)


def _prefix_of(model: Any) -> str:
    return outer_prefix(name for name, _ in model.named_parameters())


def _renamed(state: State, model: Any) -> State:
    """Only if the model has no weight of those names, and has some of the new ones."""
    own, given = _prefix_of(model), outer_prefix(state)
    if own == given:
        return state
    names = {name for name, _ in model.named_parameters()}
    renamed = {own + name[len(given) :]: tensor for name, tensor in state.items()}
    if names & state.keys() or not names & renamed.keys():
        return state
    patch.trigger()
    return renamed
