from __future__ import annotations

import os
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import ORDER
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches.transformers._library import NEWEST

if TYPE_CHECKING:
    from trainfix.patches.transformers._epoch_order import EpochOrder

TRAINER, CALLBACKS = "transformers.trainer:Trainer", "transformers.trainer_callback"

patch = Patch(
    "transformers-length-sampler-order",
    summary="Grouped by length, a resumed epoch repeats some rows and leaves out others",
    symptoms=[SILENT],
    cause="The sampler draws each epoch's order from a generator. A checkpoint does not hold the "
    "state that this had when its epoch began, and ranks may differ in it.",
    fix="Saves that state in the checkpoint, and draws a resumed epoch from it. Ranks that share "
    "out one order draw it from the first rank's state. It does so for any sampler that has a "
    "`generator` and no `set_epoch`.",
    affects=releases("transformers", since="4.31", open_through=NEWEST, untested_since="0"),
    meets=occasional("a resume with group_by_length"),
    default_since="0.6.0",
    footing=ORDER,
    unpatched="an epoch's batches were taken from two different orders, so rows were repeated and "
    "others left out.",
    limits="A checkpoint that was written without it does not hold the state: the rest of that "
    "epoch is drawn anew, with a warning. Several ranks make one small broadcast an epoch.",
    fingerprint=Fingerprint(
        f"{TRAINER}._get_train_sampler", digests=["2955ebab6ca6", "529ba9cb0eed"]
    ),
)
checkpoints.keep(patch)

_order: ContextVar[EpochOrder | None] = ContextVar("order", default=None)


@patch.wrap(f"{TRAINER}._inner_training_loop")
def follow_the_run(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    from trainfix.patches.transformers._epoch_order import EpochOrder

    # A run that began without it keeps its order with it, and its later checkpoints gain the state.
    is_wanted = patch.is_on() or patch.choice.why_off is None
    order = EpochOrder(patch, self, kwargs.get("resume_from_checkpoint")) if is_wanted else None
    token = _order.set(order)
    try:
        return original(self, *args, **kwargs)
    finally:
        _order.reset(token)


@patch.wrap(f"{CALLBACKS}:CallbackHandler.on_epoch_begin")
def prepare_the_draw(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    order = _order.get()
    if order is None or order.trainer.callback_handler is not self:
        return original(self, *args, **kwargs)
    order.before_the_callbacks()
    control = original(self, *args, **kwargs)
    order.begin_an_epoch()
    return control


@patch.wrap(f"{TRAINER}._load_rng_state")
def prepare_it_again(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    result, order = original(self, *args, **kwargs), _order.get()
    if order is not None and order.trainer is self:
        order.after_trainers_restore()
    return result


@patch.wrap(f"{CALLBACKS}:CallbackHandler.on_step_begin")
def end_the_draw(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    order = _order.get()
    if order is not None:
        order.give_back_the_ranks_state()
    return original(self, *args, **kwargs)


@patch.wrap(f"{CALLBACKS}:TrainerState.save_to_json")
def save_the_state(original: Original, self: Any, json_path: Any) -> Any:
    order = _order.get()
    if order is not None and order.trainer.state is self:
        order.save(os.path.dirname(json_path))
    return original(self, json_path)
