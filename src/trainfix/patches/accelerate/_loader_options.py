"""Rows for the data loader's options, which `Accelerator` took as keywords before 1.0."""

from __future__ import annotations

import functools

from trainfix.core.gate import Gate
from trainfix.patches._changes import Call, Keyword

ACCELERATOR = "accelerate.accelerator:Accelerator.__init__"
DROPPED = ("dispatch_batches", "even_batches", "use_seedable_sampler")


def loader_options(when: Gate | None = None) -> list[Keyword]:
    return [
        Keyword(
            name,
            of=ACCELERATOR,
            when=when,
            convert=functools.partial(_into_the_configuration, name),
            advice=f"Write `dataloader_config=DataLoaderConfiguration({name}=...)`.",
        )
        for name in DROPPED
    ]


def _into_the_configuration(name: str, call: Call, value: object) -> None:
    from accelerate.utils import DataLoaderConfiguration

    if call.get("dataloader_config") is not None:
        call.refuse()
    options = {other: call.kwargs.pop(other) for other in DROPPED if other in call.kwargs}
    if "split_batches" in call.kwargs:  # still in the signature, where it does nothing
        options["split_batches"] = call.kwargs.pop("split_batches")
    call.set("dataloader_config", DataLoaderConfiguration(**{name: value}, **options))
