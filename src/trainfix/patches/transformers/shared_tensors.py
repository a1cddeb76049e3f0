from __future__ import annotations

import re
import sys
from typing import Any

from trainfix.core.bug import Traceback, common
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._overrides import override_name
from trainfix.patches._saving.call import OF_MODEL, SAVE_MODEL, Save, State
from trainfix.patches._saving.redirect import Redirected
from trainfix.patches._saving.storage import storable
from trainfix.patches.transformers._library import NEWEST

SAVE = "transformers.trainer:Trainer._save"
IS_SAFE_BY_DEFAULT = releases(
    "transformers", since=Edge("4.35", SAVE_MODEL, text=r"(?s)\A(?!.*safe_serialization: bool = F)")
)
IS_ALWAYS_SAFE = releases(
    "transformers",
    since=Edge("5.0", "transformers.modeling_utils:remove_tied_weights_from_state_dict"),
)
TAKES_SLICES = releases(
    "transformers", since=Edge("4.40", "transformers.modeling_utils:_find_disjoint")
)
TAKES_STRIDED = releases("transformers", since=Edge("4.45", SAVE_MODEL, text=r"\.contiguous\(\)"))

patch = Patch(
    "transformers-shared-tensors",
    summary="A model whose weights share memory cannot be saved, or is saved without them",
    symptoms=[SILENT, CRASH],
    cause="safetensors holds no tensor that shares memory or is not contiguous. `save_pretrained` "
    "refuses a tie that the class does not declare, and Trainer any tie in a plain `nn.Module`. "
    "Before 4.40 it drops all but one part of a buffer, such as the one of ZeRO-1 and ZeRO-2.",
    fix="Saves a copy under each of those names, so that the file loads without trainfix. "
    "Declared ties are saved once, as before.",
    affects=releases("transformers", since="4.31", open_through=NEWEST, untested_since="0"),
    meets=common("a wrapped model, or weights tied by hand"),
    default_since="0.7.0",
    errors=[
        "The weights trying to be saved contained shared tensors",
        "Some tensors share memory, this will lead to duplicate memory on disk",
        "You are trying to save a non contiguous tensor",
        "unhashable type: 'set'",
        "'list' object has no attribute 'keys'",
    ],
    traceback=Traceback(through="save_pretrained|shared tensors|share memory|non contiguous"),
    unpatched="the save failed, or left out weights that share memory.",
    limits="Each copy takes room on the host and in the file. A declared tie is trusted: if you "
    "tie `lm_head` by hand, also set `tie_word_embeddings`.",
    fingerprint=Fingerprint(
        SAVE_MODEL,
        SAVE,
        digests=["02fd279e3c12", "740580e44156", "d1865d4a779d", "da4d4e0819f6", "fedbb163778d"],
    ),
)
patch.asks(IS_SAFE_BY_DEFAULT, IS_ALWAYS_SAFE, TAKES_SLICES, TAKES_STRIDED)


@patch.wrap(SAVE_MODEL)
def copy_undeclared_ties(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    save = Save(original, self, OF_MODEL, args, kwargs)
    is_safe = kwargs.get("safe_serialization", IS_SAFE_BY_DEFAULT.covers_installed())
    if not is_safe and not IS_ALWAYS_SAFE.covers_installed():
        return save.unchanged()
    patterns, state_dict = _declared_ties(self), self.state_dict
    takes = TAKES_SLICES.covers_installed(), TAKES_STRIDED.covers_installed()
    ignored = set(self._keys_to_ignore_on_save or ())

    def is_declared_tie(name: str) -> bool:
        return any(re.search(pattern, name) for pattern in patterns)

    def separated(state: State) -> State:
        saved = {name: tensor for name, tensor in state.items() if name not in ignored}
        return _with(state, storable(saved, is_declared_tie, *takes))

    if save.state is not None:
        return save.with_state(separated(save.state))
    # A state that is passed would keep it from reading offloaded weights.
    with override_name(vars(self), "state_dict", lambda *a, **k: separated(state_dict(*a, **k))):
        return save.unchanged()


@patch.wrap(SAVE, optional=True)
def copy_every_tie(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Trainer writes the state itself if the model has no `save_pretrained` that it knows."""
    names = vars(sys.modules["transformers.trainer"])
    package = names.get("safetensors")
    if package is None:
        return original(self, *args, **kwargs)

    def save_file(state: State, *args: Any, **kwargs: Any) -> Any:
        return package.torch.save_file(_with(state, storable(state)), *args, **kwargs)

    redirected = Redirected(package, torch=Redirected(package.torch, save_file=save_file))
    with override_name(names, "safetensors", redirected):
        return original(self, *args, **kwargs)


def _with(state: State, copies: State) -> State:
    if not copies:
        return state
    patch.trigger()
    return {**state, **copies}


@patch.wrap("transformers.modeling_utils:_get_tied_weight_keys", when=IS_ALWAYS_SAFE)
def take_a_list_of_ties(original: Original, module: Any) -> Any:
    """Models with code of their own still declare a list, where 5 expects a dict."""
    try:
        return original(module)
    except AttributeError:
        patch.trigger(changed_result=False)
        return _declared_ties(module)


def _declared_ties(model: Any) -> list[str]:
    """Those that a load ties again. From 5 it does not for a list, whose names need copies."""
    takes_lists = not IS_ALWAYS_SAFE.covers_installed()
    declarations = (
        (path, getattr(module, attribute, None) or ())
        for path, module in model.named_modules()
        for attribute in ("_tied_weights_keys", "_dynamic_tied_weights_keys")
    )
    return [
        f"{path}.{pattern}" if path else pattern
        for path, patterns in declarations
        if takes_lists or isinstance(patterns, dict)
        for pattern in patterns
    ]
