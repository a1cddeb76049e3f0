from __future__ import annotations

from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases

METHODS = [
    f"trl.trainer.{kind.lower()}_trainer:{kind}Trainer.get_batch_samples"
    for kind in ("DPO", "BCO", "CPO", "KTO", "ORPO")
]

patch = Patch(
    "trl-get-batch-samples",
    summary="DPO, KTO, ORPO, CPO and BCO fail at their first step with transformers from 4.46",
    symptoms=[CRASH],
    cause="Each has a `get_batch_samples` that generates text, and Trainer took that name for the "
    "method that fetches a step's batches.",
    fix="Sends a call that brings no model to Trainer's method.",
    affects=releases("trl", since="0.8.1", fixed="0.12", untested_since="0")
    & releases("transformers", since="4.46"),
    meets=common("DPO, KTO, ORPO, CPO or BCO"),
    default_since="0.4.0",
    errors=[
        "'generator' object has no attribute 'generate'",
        "get_batch_samples() takes 3 positional arguments but 4 were given",
    ],
    links=["https://github.com/huggingface/trl/issues/2275"],
    needs=["transformers-custom-loss-signature", "transformers-old-overrides"],
    fingerprint=Fingerprint(METHODS[0], digests=["0ee98a64bbce", "4940fe53bf49"]),
)


def fetch_or_generate(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    from transformers import Trainer

    if not args or not hasattr(args[0], "__next__"):
        return original(self, *args, **kwargs)
    patch.trigger()
    return Trainer.get_batch_samples(self, *args, **kwargs)


for _target in METHODS:
    patch.wrap(_target, optional=True)(fetch_or_generate)
