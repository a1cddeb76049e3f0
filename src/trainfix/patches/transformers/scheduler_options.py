from __future__ import annotations

from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge

GET = "transformers.optimization:get_scheduler"

patch = Patch(
    "transformers-scheduler-options",
    summary="The `timescale` of an `inverse_sqrt` schedule is ignored",
    symptoms=[SILENT],
    cause="`get_scheduler` does not pass `lr_scheduler_kwargs` on to that schedule.",
    fix="Passes the timescale on.",
    affects=releases(
        "transformers", since=Edge("4.36", GET, text="scheduler_specific_kwargs"), fixed="5.4"
    ),
    meets=rare("inverse_sqrt with a timescale"),
    default_since="0.4.0",
    unpatched="the rate decayed on the warm-up's timescale, not on the one that was asked for.",
    fingerprint=Fingerprint(GET, digests=["7a3fcc2384f0", "c54da4c3b0c1", "ee5fe4b935af"]),
)


@patch.wrap(GET)
def keep_the_timescale(
    original: Original,
    name: Any,
    optimizer: Any,
    num_warmup_steps: Any = None,
    num_training_steps: Any = None,
    scheduler_specific_kwargs: Any = None,
) -> Any:
    from torch.optim.lr_scheduler import LambdaLR
    from transformers.optimization import get_inverse_sqrt_schedule

    options = scheduler_specific_kwargs
    scheduler = original(name, optimizer, num_warmup_steps, num_training_steps, options)
    timescale = options.get("timescale") if name == "inverse_sqrt" and options else None
    if timescale is None or type(scheduler) is not LambdaLR:
        return scheduler
    if timescale == scheduler.lr_lambdas[0].keywords["timescale"]:
        return scheduler
    patch.trigger()
    return get_inverse_sqrt_schedule(optimizer, num_warmup_steps, timescale=timescale)
