from __future__ import annotations

import math
from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.torch._library import NEWEST

HOME = "torch.optim.lr_scheduler"

patch = Patch(
    "torch-cosine-last-epoch",
    summary="`CosineAnnealingLR` with `last_epoch` on a fresh optimizer goes on from the full rate",
    symptoms=[SILENT],
    cause="From 2.8 the constructor keeps the optimizer's rate, though it was never restored. Each "
    "later rate is a multiple of that one. Releases before 1.12 have the same effect.",
    fix="Starts on the cosine, as the releases in between do, if the rate is still `initial_lr`.",
    affects=releases("torch", since="1.4", fixed="1.12", untested_since="0")
    | releases("torch", since="2.8", open_through=NEWEST),
    meets=occasional("CosineAnnealingLR with last_epoch"),
    default_since="0.4.0",
    unpatched="`CosineAnnealingLR` built with `last_epoch` stayed above its schedule.",
    limits="The other schedulers that multiply the present rate need a restored optimizer, on "
    "every release. A subclass with its own `get_lr` is left alone.",
    fingerprint=Fingerprint(
        f"{HOME}:CosineAnnealingLR.get_lr",
        digests=["b5286497fe92", "ccd9f9dcc8d8", "d6e8aca6f245", "e949c927950b"],
    ),
)


@patch.wrap(f"{HOME}:CosineAnnealingLR.__init__")
def start_on_the_cosine(
    original: Original, self: Any, optimizer: Any, *args: Any, **kwargs: Any
) -> None:
    groups = getattr(optimizer, "param_groups", [])
    are_fresh = [
        "initial_lr" in group and bool(group["lr"] == group["initial_lr"]) for group in groups
    ]
    original(self, optimizer, *args, **kwargs)
    if self.last_epoch <= 0 or not all(are_fresh) or type(self).get_lr.__module__ != HOME:
        return
    for number, (group, rate) in enumerate(zip(groups, self._get_closed_form_lr())):
        if not math.isclose(float(group["lr"]), float(rate), rel_tol=1e-9):
            patch.trigger()
            group["lr"] = group["lr"].fill_(float(rate)) if hasattr(group["lr"], "fill_") else rate
            self._last_lr[number] = rate
