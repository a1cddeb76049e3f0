from __future__ import annotations

from typing import Any

from trainfix.core.bug import RaisedElsewhere, Traceback, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches._saving import zero3
from trainfix.patches._saving.call import OF_MODEL, SAVE_MODEL, Save, State
from trainfix.patches.transformers._library import NEWEST

patch = Patch(
    "transformers-zero3-empty-weights",
    summary="Under ZeRO-3, `save_pretrained` writes a model whose weights are empty",
    symptoms=[SILENT],
    cause="Each rank holds a shard of a weight, and `state_dict` gives the empty tensor that "
    "stands for it.",
    fix="Gathers the weights if every rank calls the save, and writes them once for each host and "
    "folder. Otherwise it stops before it writes anything.",
    affects=releases("transformers", since="4.31", open_through=NEWEST, untested_since="0")
    & releases("deepspeed"),
    meets=common("save_pretrained under ZeRO-3", Trait.ZERO3),
    default_since="0.7.0",
    errors=[
        RaisedElsewhere("copying a param with shape torch.Size([0]) from checkpoint"),
        "Trying to set a tensor of shape torch.Size([0])",
    ],
    traceback=Traceback(explained_by="peft-zero3-empty-adapter"),
    unpatched="the model was saved with empty weights.",
    limits="Rank 0 waits 20 s for the other ranks, and those wait five minutes. A rank that writes "
    "holds the whole model on the host. Only rank 0 writes what `get_state_dict` has gathered, "
    "also with `save_on_each_node`.",
    fingerprint=Fingerprint(SAVE_MODEL, digests=["6dde8e1a1c59", "6f93f33a6b15"]),
)


# Outside, because gathered weights may be tied.
@patch.wrap(SAVE_MODEL, outside=["transformers-shared-tensors"])
def gather_the_weights(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    save = Save(original, self, OF_MODEL, args, kwargs)
    if "save_directory" not in save.arguments or not zero3.is_partitioned(self):
        return save.unchanged()
    state = self.state_dict() if save.state is None else save.state
    placeholders = zero3.placeholders_in(state, self)
    for name in self._keys_to_ignore_on_save or ():
        placeholders.pop(name, None)

    def write(whole: State) -> Any:
        # Some releases ask the model again, for its adapter or its quantized weights.
        with override_name(vars(self), "state_dict", lambda *_, **__: {**state, **whole}):
            return save.with_state({**state, **whole})

    if state and getattr(self, "_hf_peft_config_loaded", False):
        with override_name(vars(self), "state_dict", lambda *_, **__: dict(state)):
            placeholders = zero3.among(placeholders, state, self.get_adapter_state_dict().values())
        if not placeholders:
            return write({})
    if not placeholders:
        return save.unchanged()
    return zero3.save_whole(patch, save.arguments, placeholders, write)


@patch.wrap("transformers.trainer:Trainer._save", optional=True)
def gather_a_plain_module(
    original: Original, self: Any, output_dir: Any = None, state_dict: Any = None
) -> Any:
    if hasattr(self.model, "save_pretrained") or not zero3.is_partitioned(self.model):
        return original(self, output_dir, state_dict)
    state = self.model.state_dict() if state_dict is None else state_dict
    placeholders = zero3.placeholders_in(state, self.model)
    if not placeholders:
        return original(self, output_dir, state_dict)
    arguments = {"save_directory": output_dir or self.args.output_dir, "state_dict": state_dict}
    return zero3.save_whole(
        patch, arguments, placeholders, lambda whole: original(self, output_dir, {**state, **whole})
    )
