from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed._pipeline import PIPE_ENGINE

patch = Patch(
    "deepspeed-pipe-eval-batches",
    summary="A pipeline's `eval_batch(num_micro_batches=n)` returns the wrong loss",
    symptoms=[SILENT],
    cause="It runs as many micro-batches as a training step has, and divides their sum by `n`.",
    fix="Runs `n` of them.",
    affects=releases(
        "deepspeed",
        since=Edge(
            "0.13.0",
            "deepspeed.runtime.pipe.engine:PipelineEngine.eval_batch",
            text="num_micro_batches",
        ),
        fixed="0.15.2",
    ),
    meets=rare("a pipeline's eval_batch()", Trait.ZERO0 | Trait.ZERO1),
    default_since="0.4.0",
    unpatched="`eval_batch` ran another number of micro-batches than it divided the loss by.",
    links=["https://github.com/deepspeedai/DeepSpeed/pull/6484"],
    fingerprint=Fingerprint(f"{PIPE_ENGINE}.eval_batch", digests=["5e4729528356"]),
)
POSITION = 5  # of num_micro_batches, after self


@patch.wrap(f"{PIPE_ENGINE}.eval_batch")
def run_as_many_as_asked(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    count = args[POSITION] if len(args) > POSITION else kwargs.get("num_micro_batches")
    if count in (None, self.micro_batches):
        return original(self, *args, **kwargs)
    patch.trigger()
    with override_attributes(self, micro_batches=count):
        return original(self, *args, **kwargs)
