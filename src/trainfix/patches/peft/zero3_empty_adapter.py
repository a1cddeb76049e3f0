from __future__ import annotations

import contextlib
import weakref
from typing import Any

from trainfix.core.bug import RaisedElsewhere, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches._saving import zero3
from trainfix.patches._saving.call import OF_ADAPTER, SAVE_ADAPTER, Save, State
from trainfix.patches.peft import _last_gathered
from trainfix.patches.peft._library import NEWEST
from trainfix.patches.peft._saved_state import saved_from

GATHER = "deepspeed.runtime.zero.partition_parameters:GatheredParameters"

patch = Patch(
    "peft-zero3-empty-adapter",
    summary="Under ZeRO-3, an adapter is saved empty",
    symptoms=[SILENT],
    cause="Each rank holds a shard of a weight, and PEFT saves the empty tensor that stands for "
    "it. Without `stage3_gather_16bit_weights_on_model_save`, Trainer saves an adapter with no "
    "tensors at all.",
    fix="Gathers the adapter if every rank calls the save. If rank 0 calls it alone, it writes the "
    "weights that the script has gathered since the last update, and otherwise stops.",
    affects=releases("peft", since="0.5", open_through=NEWEST, untested_since="0")
    & releases("deepspeed"),
    meets=common("saving an adapter under ZeRO-3", Trait.ZERO3),
    default_since="0.7.0",
    errors=[
        RaisedElsewhere("lora_A.default.weight: copying a param with shape torch.Size([0])"),
        "A 1-D or zero-sized lora_A / lora_B tensor indicates",
    ],
    unpatched="the adapter was saved empty.",
    limits="Rank 0 waits 20 s for the other ranks, and those wait five minutes. Rank 0 keeps a "
    "copy on the host of each trained weight of up to 4M elements that is gathered by itself. "
    "With a larger or frozen one, such as a resized embedding, rank 0 alone stops, even in a "
    "script that goes on to write the weights itself, as OpenRLHF does: pass them as `state_dict`. "
    "Prompt tuning is left alone.",
    fingerprint=Fingerprint(SAVE_ADAPTER, digests=["8d2bb2577706", "b3f92e3cc1cc"]),
)
_models: weakref.WeakSet[Any] = weakref.WeakSet()


@patch.wrap(SAVE_ADAPTER)
def gather_the_adapter(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    save = Save(original, self, OF_ADAPTER, args, kwargs)
    if "save_directory" not in save.arguments or not zero3.is_partitioned(self):
        return save.unchanged()
    state = self.state_dict() if save.state is None else save.state
    placeholders = _to_be_saved(self, state, save.arguments)
    if not placeholders:
        return save.unchanged()
    return zero3.save_whole(
        patch,
        save.arguments,
        placeholders,
        lambda whole: save.with_state({**state, **whole}),
        _last_gathered.recall,
    )


def _to_be_saved(model: Any, state: State, arguments: State) -> State:
    placeholders = zero3.placeholders_in(state, model)
    kept = saved_from(state, model, arguments).values() if placeholders else ()
    return zero3.among(placeholders, state, kept)


@patch.wrap("transformers.trainer:Trainer.save_model", optional=True)
def gather_if_accelerate_will_not(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Trainer answers accelerate's refusal, on every rank, by saving an empty state."""
    import torch
    from peft import PeftModel

    model = self.model
    if not isinstance(model, PeftModel) or not zero3.is_partitioned(model):
        return original(self, *args, **kwargs)
    get_state_dict, save, adapter = self.accelerator.get_state_dict, self._save, {}

    def gather_on_refusal(*args: Any, **kwargs: Any) -> Any:
        try:
            return get_state_dict(*args, **kwargs)
        except ValueError:
            state = torch.nn.Module.state_dict(model)
            whole = zero3.gathered(_to_be_saved(model, state, {}), keeps=self.args.should_save)
            if self.args.should_save:
                adapter.update({**state, **whole})
            patch.trigger()
            raise

    def save_the_adapter(output_dir: Any = None, state_dict: Any = None) -> Any:
        return save(output_dir, state_dict=state_dict or adapter or state_dict)

    with contextlib.ExitStack() as stack:
        stack.enter_context(
            override_name(vars(self.accelerator), "get_state_dict", gather_on_refusal)
        )
        stack.enter_context(override_name(vars(self), "_save", save_the_adapter))
        return original(self, *args, **kwargs)


@patch.wrap("peft.peft_model:PeftModel.__init__")
def note_the_model(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    _models.add(self)


@patch.wrap(f"{GATHER}.__exit__", optional=True)
def remember_the_adapter(original: Original, self: Any, *args: Any) -> Any:
    if _models and self.enabled:
        _last_gathered.remember([weight for weight in self.params if hasattr(weight, "ds_id")])
    return original(self, *args)
