from __future__ import annotations

import contextlib
from typing import Any

from trainfix.core.bug import RaisedElsewhere, occasional
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.errors import TrainfixError, warn
from trainfix.patches._saving.call import OF_ADAPTER, SAVE_ADAPTER, Save, State
from trainfix.patches._saving.names import outer_prefix, some_of, unwrapped, weights_by_name
from trainfix.patches.peft._library import NEWEST
from trainfix.patches.peft._saved_state import adapters_of, saved_from

FLAT = "_flat_param"  # FSDP keeps that in the place of a module's weights

patch = Patch(
    "peft-empty-adapter",
    summary="`save_pretrained` writes an adapter that is empty, or that loads as an untrained one",
    symptoms=[SILENT, CRASH],
    cause="It picks the adapter's weights from a state by their names. It finds none in a state "
    "that `get_peft_model_state_dict` has filtered already, as in recipes that replace "
    "`model.state_dict`. In that of a compiled or DDP model, their prefix defeats the load.",
    fix="Gives the weights their names back. If the state has none of an adapter's, it takes them "
    "from the model, and stops if FSDP has sharded those.",
    affects=releases("peft", since="0.5", open_through=NEWEST, untested_since="0.3"),
    meets=occasional("a filtered state, or a compiled model"),
    default_since="0.7.0",
    errors=[
        RaisedElsewhere("Error while deserializing header: InvalidHeaderDeserialization"),
        "KeyError: 'modules_to_save.default.",
        "of modules_to_save adapter 'default' in the passed state_dict",
    ],
    unpatched="the saved adapter lacked its trained weights.",
    limits="A state that holds only a part of an adapter is saved as it is, with a warning. A base "
    "model that was compiled before `get_peft_model` must be compiled before the load too. Of "
    "several adapters, a filtered state counts as `default`'s unless it equals another's weights.",
    fingerprint=Fingerprint(SAVE_ADAPTER, digests=["3563b823ea58", "8d2bb2577706", "b3f92e3cc1cc"]),
)


# Outside, so that what is to be gathered has its name by then.
@patch.wrap(SAVE_ADAPTER, outside=["peft-zero3-empty-adapter"])
def save_every_weight(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    import torch

    save = Save(original, self, OF_ADAPTER, args, kwargs)
    has_own_method = getattr(self.state_dict, "__func__", None) is not torch.nn.Module.state_dict
    is_main = save.arguments.get("is_main_process", True)
    is_bystander = not is_main and "state_dict" in kwargs  # `get_state_dict` has given it None
    if save.state is None and (is_bystander or not has_own_method):
        return save.unchanged()
    given = self.state_dict() if save.state is None else save.state
    prefix, own = outer_prefix(given), weights_by_name(self)
    state = {name[len(prefix) :]: tensor for name, tensor in given.items()}
    selected = adapters_of(self, save.arguments)
    owner = _owner_of_filtered(state, own, list(self.peft_config), selected)
    for adapter in selected:
        state.update(_missing(state, own, adapter, adapter == owner, is_main))
    if state.keys() == given.keys():
        return save.with_state(given)
    with contextlib.suppress(KeyError):  # of a head that it cannot find
        before, after = (saved_from(each, self, save.arguments) for each in (given, state))
        if before.keys() == after.keys():  # some methods and releases can filter twice
            return save.with_state(state)
    patch.trigger()
    return save.with_state(state)


def _owner_of_filtered(state: State, own: State, adapters: list[str], selected: list[str]) -> str:
    """A filtered state's names do not say whose it is, but its values may."""
    likeliest = "default" if "default" in adapters or not selected else selected[0]
    for adapter in [likeliest, *adapters] if len(adapters) > 1 else ():
        weights = {_as_saved(name, adapter): w for name, w in _weights_of(adapter, own).items()}
        pairs = [(state[name], weights[name]) for name in weights.keys() & state.keys()]
        if pairs and all(_is_whole(w) and given.equal(w.detach().to(given)) for given, w in pairs):
            return adapter
    return likeliest


def _weights_of(adapter: str, own: State) -> State:
    return {name: weight for name, weight in own.items() if adapter in name.split(".")}


def _missing(state: State, own: State, adapter: str, is_owner: bool, is_main: bool) -> State:
    """Takes out of the state what it has of them under other names."""
    weights = _weights_of(adapter, own)
    absent = weights.keys() - set(map(unwrapped, state))
    has_some = any(adapter in name.split(".") for name in state)
    found = {}
    if is_owner:
        spellings = {_as_saved(name, adapter): name for name in absent}
        found = {spellings[name]: state.pop(name) for name in list(state) if name in spellings}
    absent -= found.keys()
    trained = [name for name in absent if weights[name].requires_grad]
    is_flat = any(name.endswith(FLAT) for name in own)
    if has_some or found or not weights:
        if trained and is_main and not is_flat:
            warn(f"{patch.id}: the state that is saved lacks {some_of(trained)}, which train.")
        return found
    if not is_flat and all(map(_is_whole, weights.values())):
        trains = any(weight.requires_grad for weight in weights.values())
        biases = {n: w for n, w in own.items() if trains and w.requires_grad and _is_bias(n)}
        return {n: w.detach() for n, w in {**biases, **weights}.items() if n not in state}
    # Trainer passes an empty state on purpose, and so does FSDP on every rank but the first.
    if trained and state and is_main:
        patch.trigger(changed_result=False)
        raise TrainfixError(
            f"{patch.id}: the state lacks {some_of(trained)}, and the model holds only shards of "
            "them. Nothing was written. Pass a whole `state_dict` with the model's own names."
        )
    return {}


def _as_saved(name: str, adapter: str) -> str:
    """As `get_peft_model_state_dict` returns it."""
    saved = name.replace(f".modules_to_save.{adapter}", "").replace(f".{adapter}", "")
    return saved.replace("lora_magnitude_vector.weight", "lora_magnitude_vector")


def _is_bias(name: str) -> bool:
    return name.endswith(".bias")


def _is_whole(weight: Any) -> bool:
    is_sharded = any(hasattr(weight, mark) for mark in ("ds_id", "_fsdp_flattened", "to_local"))
    return not is_sharded and not weight.is_meta
