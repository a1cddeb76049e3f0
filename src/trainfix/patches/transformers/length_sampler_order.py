from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers._library import NEWEST

SAMPLER = "transformers.trainer:Trainer._get_train_sampler"

patch = Patch(
    "transformers-length-sampler-order",
    summary="Grouped by length, a resumed epoch repeats some rows and leaves out others",
    symptoms=[SILENT],
    cause="The sampler draws each epoch's order from the global generator. A checkpoint does not "
    "hold the state that this had when its epoch began, and ranks may differ in it.",
    fix="Draws the order from the run's seed and the epoch's number.",
    affects=releases("transformers", since="4.31", open_through=NEWEST, untested_since="0"),
    default=False,
    unpatched="a resumed epoch skipped its first batches in another order than it had trained on.",
    limits="It changes the order of every run that groups by length: keep it on, or off, for a "
    "whole run.",
    fingerprint=Fingerprint(SAMPLER, digests=["2955ebab6ca6", "529ba9cb0eed"]),
)


class _Order:
    def __init__(self, generator: Any) -> None:
        self.generator = generator
        self.epoch: int | None = None


_orders: weakref.WeakKeyDictionary[Any, _Order] = weakref.WeakKeyDictionary()  # by CallbackHandler


@patch.wrap(SAMPLER)
def give_a_generator(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    import torch
    from transformers.trainer_pt_utils import LengthGroupedSampler

    sampler = original(self, *args, **kwargs)
    if type(sampler) is LengthGroupedSampler:
        order = _orders.setdefault(self.callback_handler, _Order(torch.Generator()))
        sampler.generator = order.generator.manual_seed(_seed(self.args, order.epoch or 0))
    return sampler


@patch.wrap("transformers.trainer_callback:CallbackHandler.on_train_begin")
def begin_again(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if self in _orders:
        _orders[self].epoch = None
    return original(self, *args, **kwargs)


@patch.wrap("transformers.trainer_callback:CallbackHandler.on_epoch_begin")
def seed_the_epoch(original: Original, self: Any, args: Any, state: Any, *more: Any) -> Any:
    order = _orders.get(self)
    if order is not None:
        is_first = order.epoch is None
        order.epoch = int(state.epoch or 0) if order.epoch is None else order.epoch + 1
        order.generator.manual_seed(_seed(args, order.epoch))
        if is_first and order.epoch and state.epoch % 1:
            patch.trigger()
    return original(self, args, state, *more)


def _seed(args: Any, epoch: int) -> int:
    return int(args.seed if args.data_seed is None else args.data_seed) + epoch
