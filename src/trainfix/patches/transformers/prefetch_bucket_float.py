from __future__ import annotations

from typing import Any

from trainfix.core.bug import Traceback, Trait, common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches import _prefetch_bucket

FINALIZE = "deepspeed:HfTrainerDeepSpeedConfig.trainer_config_finalize"
OLD, NEW = f"transformers.{FINALIZE}", f"transformers.integrations.{FINALIZE}"
CONFIG_MOVED = Edge("4.33", "transformers.integrations.deepspeed:HfTrainerDeepSpeedConfig")

patch = Patch(
    "transformers-prefetch-bucket-float",
    summary='DeepSpeed rejects what Trainer makes of an "auto" prefetch size',
    symptoms=[CRASH],
    cause=_prefetch_bucket.CAUSE,
    fix=_prefetch_bucket.FIX,
    affects=releases("transformers", since="4.7", fixed="4.45", untested_since="4.6")
    & _prefetch_bucket.REJECTS_FRACTIONS,
    meets=common('DeepSpeed, an "auto" prefetch size', Trait.DEEPSPEED),
    traceback=Traceback(through=r"prefetch_bucket_size|input_value=\d{6,}\.", is_outer_cause=True),
    default_since="0.1.0",
    errors=[_prefetch_bucket.ERROR],
    links=[_prefetch_bucket.LINK],
    fingerprint=Fingerprint(
        OLD, NEW, digests=["579d468eb2d6", "61992b68afb2", "587c134bc721", "2d6c8df1b06d"]
    ),
)


@patch.wrap(OLD, when=releases("transformers", fixed=CONFIG_MOVED))
@patch.wrap(NEW, when=releases("transformers", since=CONFIG_MOVED))
def round_the_size(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    automatic = self.get_value(_prefetch_bucket.KEY) == "auto"
    original(self, *args, **kwargs)
    if automatic:
        _prefetch_bucket.round_down(patch, self)
