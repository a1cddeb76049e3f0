from __future__ import annotations

import inspect
from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches.torch._library import NEWEST

HOME = "torch.optim.lr_scheduler"
INIT = f"{HOME}:CosineAnnealingWarmRestarts.__init__"

patch = Patch(
    "torch-warm-restarts-last-epoch",
    summary="`CosineAnnealingWarmRestarts` rebuilt with `last_epoch` is in the wrong cycle",
    symptoms=[SILENT, CRASH],
    cause="The constructor passes one restart at most, however many there were. Old releases "
    "fail instead, as they step before the place in the cycle is set.",
    fix="Counts through the cycles up to `last_epoch`, and sets the rate of that place.",
    affects=releases("torch", since="1.4", open_through=NEWEST, untested_since="0"),
    meets=rare("warm restarts with last_epoch"),
    default_since="0.4.0",
    errors=["'CosineAnnealingWarmRestarts' object has no attribute 'T_cur'"],
    unpatched="a rebuilt `CosineAnnealingWarmRestarts` followed another cycle than the run that "
    "it continues.",
    limits="A subclass with a `step` of its own is left alone.",
    fingerprint=Fingerprint(
        INIT,
        f"{HOME}:CosineAnnealingWarmRestarts.step",
        digests=["67363a35345a", "835bfd201f11", "9144c6fa3b3c", "ad61e66d3739"],
    ),
)


@patch.wrap(INIT)
def find_the_cycle(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    last_epoch = args[4] if len(args) > 4 else kwargs.get("last_epoch", -1)
    if last_epoch == -1 or inspect.unwrap(type(self).step).__module__ != HOME:
        original(self, *args, **kwargs)
        return
    self.T_cur = last_epoch
    original(self, *args, **kwargs)
    place, length = self.last_epoch, self.T_0
    while place >= length:
        place, length = place - length, length * self.T_mult
    if (place, length) == (self.T_cur, self.T_i):
        return
    patch.trigger()
    self.T_cur, self.T_i = place, length
    with override_name(vars(self), "_get_lr_called_within_step", True):
        self._last_lr = list(self.get_lr())
    for group, rate in zip(self.optimizer.param_groups, self._last_lr):
        group["lr"] = group["lr"].fill_(float(rate)) if hasattr(group["lr"], "fill_") else rate
