from __future__ import annotations

import enum
import functools
from typing import Any, Callable

from trainfix.core.bug import occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_attributes

patch = Patch(
    "pytorch-lightning-data-module-stage",
    summary="From Python 3.11, a Trainer cannot set a data module up",
    symptoms=[CRASH],
    cause="It formats the stage into an attribute's name. From 3.11, an enum's member is "
    "formatted as its name, and no longer as its value.",
    fix="Formats it as its value during `setup` and `teardown`.",
    # No older torch runs on Python 3.11.
    affects=releases("pytorch_lightning", since="1.5", fixed="1.6", untested_since="0")
    & releases("torch", since="1.13"),
    meets=occasional("a data module, on Python 3.11 or later"),
    errors=[
        "has no attribute '_has_setup_TrainerFn.",
        "has no attribute '_has_teardown_TrainerFn.",
    ],
    default_since="0.7.0",
    fingerprint=Fingerprint(
        "pytorch_lightning.core.datamodule:LightningDataModule._track_data_hook_calls",
        digests=["0e0c37e090aa"],
    ),
)


def _format_the_value(member: enum.Enum, spec: str) -> str:
    return format(member.value, spec)


@patch.wrap("pytorch_lightning.core.datamodule:LightningDataModule._track_data_hook_calls")
def track(original: Original, obj: Any, fn: Callable[..., None]) -> Callable[..., None]:
    tracked: Callable[..., None] = original(obj, fn)

    @functools.wraps(tracked)
    def with_the_value(*args: Any, **kwargs: Any) -> None:
        stage = args[0] if args else kwargs.get("stage")
        if not isinstance(stage, enum.Enum) or format(stage) == stage.value:
            return tracked(*args, **kwargs)
        patch.trigger()
        with override_attributes(type(stage), __format__=_format_the_value):
            return tracked(*args, **kwargs)

    return with_the_value
