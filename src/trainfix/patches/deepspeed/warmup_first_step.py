from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases

WARMUP = "deepspeed.runtime.lr_schedules:WarmupLR"
COSINE = "deepspeed.runtime.lr_schedules:WarmupCosineLR"

patch = Patch(
    "deepspeed-warmup-first-step",
    summary="DeepSpeed's warm-up schedulers take the first step at the full learning rate",
    symptoms=[SILENT],
    cause="Before 0.15.3 they set no rate until after the first step. From then on WarmupCosineLR "
    "sets only the first group's.",
    fix="Starts every group at the rate that later releases do.",
    affects=releases("deepspeed", since="0.3.1", fixed="0.19.0", untested_since="0"),
    unpatched="the first step of the warm-up was taken at the optimizer's full learning rate.",
    links=[
        "https://github.com/deepspeedai/DeepSpeed/pull/6597",
        "https://github.com/deepspeedai/DeepSpeed/pull/7969",
    ],
    fingerprint=Fingerprint(
        f"{COSINE}.get_lr",
        f"{WARMUP}.get_lr",
        digests=["7db4f5fd03d5", "10e4aab597ac", "d6f5610f7c92"],
    ),
)


@patch.wrap(f"{WARMUP}.__init__", when=releases("deepspeed", fixed="0.15.3"))
def start_at_the_minimum(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    _start_at(self, self.min_lrs)


@patch.wrap(f"{COSINE}.__init__", when=releases("deepspeed", since="0.12.3"))
def start_at_zero(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    _start_at(self, [0.0] * len(self.org_lrs))


def _start_at(scheduler: Any, rates: list[float]) -> None:
    if scheduler.last_batch_iteration != -1:  # it resumes
        return
    groups = scheduler.optimizer.param_groups
    for group, rate in zip(groups, rates):
        if group["lr"] != rate:
            patch.trigger()
            group["lr"] = group["lr"] * 0 + rate  # a tensor stays one
            scheduler._last_lr = [one["lr"] for one in groups]
