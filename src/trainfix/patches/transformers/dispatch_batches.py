from __future__ import annotations

from trainfix.core.bug import Traceback, common
from trainfix.core.declaration import Fingerprint, releases
from trainfix.patches._changes import Table
from trainfix.patches.accelerate._loader_options import loader_options

patch = Table(
    "transformers-dispatch-batches",
    summary="Trainer cannot be constructed with accelerate 1.0 and later",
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
    rows=loader_options(),
)
