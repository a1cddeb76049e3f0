from __future__ import annotations

from typing import Any

from trainfix.core.bug import Traceback, Trait, common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches import _prefetch_bucket

PREPARE = "accelerate.accelerator:Accelerator._prepare_deepspeed"

patch = Patch(
    "accelerate-prefetch-bucket-float",
    summary='DeepSpeed rejects what `prepare` makes of an "auto" prefetch size',
    symptoms=[CRASH],
    cause=_prefetch_bucket.CAUSE,
    fix=_prefetch_bucket.FIX,
    affects=releases(
        "accelerate", since=Edge("0.10", PREPARE, text="prefetch_bucket_size"), fixed="0.31"
    )
    & _prefetch_bucket.REJECTS_FRACTIONS,
    meets=common('DeepSpeed with an "auto" prefetch size', Trait.DEEPSPEED),
    default_since="0.1.0",
    traceback=Traceback(through=r"prefetch_bucket_size|input_value=\d{6,}\."),
    errors=[_prefetch_bucket.ERROR],
    links=[_prefetch_bucket.LINK],
    fingerprint=Fingerprint(
        PREPARE,
        digests=["fada999cef17", "008912b8ff20", "77808ad3bc15", "5558b4cfc372", "3edab86bd6aa"],
    ),
)


@patch.wrap("accelerate.utils.dataclasses:DeepSpeedPlugin.fill_match")
def round_the_size(
    original: Original, self: Any, ds_key_long: str, *args: Any, **kwargs: Any
) -> None:
    config = self.hf_ds_config
    automatic = ds_key_long == _prefetch_bucket.KEY and config.get_value(ds_key_long) == "auto"
    original(self, ds_key_long, *args, **kwargs)
    if automatic:
        _prefetch_bucket.round_down(patch, config)
