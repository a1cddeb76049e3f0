from __future__ import annotations

import importlib
from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.peft._library import NEWEST

FEATURES = "peft.tuners.tuners_utils:_get_in_out_features"

patch = Patch(
    "peft-distributed-tensor",
    summary="No adapter can be added beside transformers before 4.47",
    symptoms=[CRASH],
    cause="PEFT uses `torch.distributed.tensor`, and leaves it to transformers to import it.",
    fix="Imports it.",
    affects=releases("peft", since="0.18", open_through=NEWEST)
    & releases("transformers", fixed="4.47")
    & releases("torch", since="2.5"),
    meets=common("adding any adapter"),
    default_since="0.4.0",
    errors=["module 'torch.distributed' has no attribute 'tensor'"],
    fingerprint=Fingerprint(FEATURES, digests=["025065c12b7e", "c20226179717"]),
)


@patch.wrap(FEATURES)
def import_it_first(original: Original, *args: Any, **kwargs: Any) -> Any:
    import torch

    if torch.distributed.is_available() and not hasattr(torch.distributed, "tensor"):
        patch.trigger()
        importlib.import_module("torch.distributed.tensor")
    return original(*args, **kwargs)
