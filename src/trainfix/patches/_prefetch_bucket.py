"""transformers and accelerate both work out ZeRO-3's "auto" prefetch size as a float."""

from __future__ import annotations

from typing import Any

from trainfix.core.declaration import Patch, releases

KEY = "zero_optimization.stage3_prefetch_bucket_size"
REJECTS_FRACTIONS = releases("deepspeed", since="0.15.0")
ERROR = "Input should be a valid integer, got a number with a fractional part"
LINK = "https://github.com/deepspeedai/DeepSpeed/issues/6525"
CAUSE = (
    '`"stage3_prefetch_bucket_size": "auto"` becomes 0.9 times the square of the hidden size. '
    "From 0.15 DeepSpeed rejects a fraction, which it used to round down."
)
FIX = "Rounds it down. A number that you wrote yourself is left alone."


def round_down(patch: Patch, config: Any) -> None:
    """`config` is an HfDeepSpeedConfig whose "auto" has just been filled in."""
    zero, name = config.find_config_node(KEY)
    if isinstance(zero[name], float) and not zero[name].is_integer():
        patch.trigger()
        zero[name] = int(zero[name])
