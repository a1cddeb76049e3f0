from __future__ import annotations

from typing import Any

from trainfix.core.bug import Traceback, common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases

REMOVED = ("dispatch_batches", "even_batches", "use_seedable_sampler")
IGNORED = ("split_batches",)  # still in the signature, where it does nothing

patch = Patch(
    "transformers-dispatch-batches",
    summary="Trainer cannot be constructed with accelerate 1.0 and later",
    symptoms=[CRASH],
    cause="Trainer passes its data loader's options to `Accelerator` as keywords. From 1.0 they "
    "go in a `DataLoaderConfiguration`.",
    fix="Moves them there, with `split_batches`, which `Accelerator` accepts and ignores.",
    affects=releases("transformers", since="4.32", fixed="4.40")
    & releases("accelerate", since="1.0"),
    meets=common("any Trainer"),
    default_since="0.1.0",
    traceback=Traceback(through=r"Accelerator(\.__init__|\()|create_accelerator"),
    errors=["got an unexpected keyword argument 'dispatch_batches'"],
    links=["https://github.com/huggingface/transformers/issues/34699"],
    fingerprint=Fingerprint(
        "transformers.trainer:Trainer.create_accelerator_and_postprocess",
        digests=["bffa02074f75", "4e0256e1eca0", "bac85ee12a83", "75b60d6bfa7d", "58e6c6c971c9"],
    ),
)


@patch.wrap("accelerate.accelerator:Accelerator.__init__")
def move_loader_options(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    if not kwargs.keys().isdisjoint(REMOVED) and kwargs.get("dataloader_config") is None:
        from accelerate.utils import DataLoaderConfiguration

        patch.trigger()
        options = {name: kwargs.pop(name) for name in REMOVED + IGNORED if name in kwargs}
        kwargs["dataloader_config"] = DataLoaderConfiguration(**options)
    original(self, *args, **kwargs)
