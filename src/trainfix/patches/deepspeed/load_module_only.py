from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.core.errors import TrainfixError
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed._targets import ENGINE

patch = Patch(
    "deepspeed-load-module-only",
    summary="`load_module_only=True` loads the optimizer's state too, or under ZeRO-3 no weights",
    symptoms=[SILENT],
    cause="ZeRO's shards hold the master weights and the optimizer's state. Before 0.13.0 both are "
    "loaded whatever the argument says. From then on neither is, and ZeRO-3's weights are nowhere "
    "else.",
    fix="Loads the weights from the shards, and not the optimizer's state.",
    affects=releases("deepspeed", since="0.5.5", fixed="0.19.9", untested_since="0"),
    meets=rare("ZeRO, a load with load_module_only", Trait.ZERO),
    default_since="0.6.0",
    unpatched="`load_module_only=True` did not load exactly the model's weights.",
    limits="Under ZeRO-3 it raises an error if the shards are missing, are on NVMe, or were "
    "written by another number of ranks or for other parameter groups.",
    fingerprint=Fingerprint(
        f"{ENGINE}.load_checkpoint", digests=["1f863ce422ca", "2531afbad24b", "4596ea2001ad"]
    ),
)
SKIPS_THE_SHARDS = releases(
    "deepspeed", since=Edge("0.13.0", f"{ENGINE}.load_checkpoint", text="not load_module_only")
)
patch.asks(SKIPS_THE_SHARDS)
_LOSS_SCALE = ("loss_scaler", "dynamic_loss_scale", "overflow")  # which the shards hold too
# From a load of only the module until its shards are loaded: the step of an engine's checkpoint.
_module_only: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


@patch.wrap(f"{ENGINE}._load_checkpoint")
def load_the_weights(original: Original, self: Any, load_dir: Any, tag: Any, **options: Any) -> Any:
    loaded = original(self, load_dir, tag, **options)
    _module_only.pop(self, None)
    # Without the optimizer's state, DeepSpeed takes another path, which is right.
    asked = options.get("load_module_only") and options.get("load_optimizer_states", True)
    if not asked or loaded[0] is None or not self.zero_optimization():
        return loaded
    if not SKIPS_THE_SHARDS.covers_installed():
        _module_only[self] = loaded[1].get("global_steps")
        return loaded
    has_another_loader = self.load_universal_checkpoint() or options.get("custom_load_fn")
    if hasattr(self.optimizer, "fp32_partitioned_groups_flat") and not has_another_loader:
        _load_shards(self, load_dir, tag, loaded[1].get("param_shapes"))
    return loaded


@patch.wrap(f"{ENGINE}._load_zero_checkpoint")
def leave_out_the_state(
    original: Original, self: Any, load_dir: Any, tag: Any, load_optimizer_states: bool = True
) -> Any:
    if self not in _module_only:
        return original(self, load_dir, tag, load_optimizer_states)
    is_at_another_step = _module_only.pop(self) != self.global_steps
    result = original(self, load_dir, tag, False)
    if result is not False and is_at_another_step and _has_state(self.optimizer.optimizer):
        patch.trigger()
    return result


def _has_state(optimizer: Any) -> bool:
    """Whether this kind of optimizer keeps any."""
    return any(value is not None for state in optimizer.state.values() for value in state.values())


def _load_shards(engine: Any, load_dir: Any, tag: Any, shapes: Any) -> None:
    optimizer = engine.optimizer
    fits = engine.loaded_checkpoint_dp_world_size == engine.seq_dp_world_size
    # The shards hold no names: other groups of the same sizes would get each other's weights.
    fits = fits and _layout(shapes or []) == _layout(engine._get_zero_param_shapes())
    before = [part.clone() for part in _first_elements(engine)]
    if not fits or optimizer.swap_optimizer:
        _refuse()
    with override_attributes(optimizer, **{name: getattr(optimizer, name) for name in _LOSS_SCALE}):
        if not engine._load_zero_checkpoint(load_dir, tag, load_optimizer_states=False):
            _refuse()
    if not all(old.equal(new) for old, new in zip(before, _first_elements(engine))):
        patch.trigger()


def _layout(groups: Any) -> list[Any]:
    return [list(group.items()) for group in groups]


def _first_elements(engine: Any) -> list[Any]:
    """Enough of this rank's weights to tell whether they changed. Padding is uninitialised."""
    from torch.distributed import get_rank

    rank = get_rank(engine.optimizer.dp_process_group)
    parts = [
        (weight.ds_tensor, weight.ds_numel)
        for group in engine.optimizer.fp16_groups
        for weight in group
    ]
    return [part.data[: max(0, min(64, size - rank * len(part)))] for part, size in parts]


def _refuse() -> None:
    patch.trigger(changed_result=False)
    raise TrainfixError(
        f"{patch.id}: under ZeRO-3, `load_module_only=True` would load no weights from this "
        "checkpoint, whose shards are missing, on NVMe, or for other ranks or parameter groups. "
        "Export the weights with `zero_to_fp32`, and load them before `deepspeed.initialize`."
    )
