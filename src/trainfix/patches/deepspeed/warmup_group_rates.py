from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases

BUILD = "deepspeed.runtime.lr_schedules:WarmupLR.__init__"

patch = Patch(
    "deepspeed-warmup-group-rates",
    summary="WarmupLR and WarmupDecayLR give every parameter group the first one's learning rate",
    symptoms=[SILENT],
    cause="Without `warmup_max_lr` the rate is taken from the optimizer, but only from group 0.",
    fix="Takes each group's own.",
    affects=releases("deepspeed", since="0.17.2", fixed="0.19.4"),
    meets=occasional("WarmupLR with a rate for each group", Trait.WARMUP),
    shows_as=[FindingKind.ONE_RATE],
    default_since="0.1.0",
    unpatched="every parameter group warmed up to the first group's learning rate.",
    links=["https://github.com/deepspeedai/DeepSpeed/pull/8171"],
    needs=["deepspeed-empty-param-group"],  # else removing a group would shift these rates
    fingerprint=Fingerprint(BUILD, digests=["8e6342f6e293", "5a00739ae109"]),
)


# That patch first takes back the start rates that an earlier scheduler was given.
@patch.wrap(BUILD, inside=["deepspeed-warmup-first-step"])
def inherit_each_rate(
    original: Original,
    self: Any,
    optimizer: Any,
    warmup_min_lr: Any = 0.0,
    warmup_max_lr: Any = None,
    *args: Any,
    **kwargs: Any,
) -> None:
    from deepspeed.runtime.lr_schedules import get_torch_optimizer

    if warmup_max_lr is None:
        groups = get_torch_optimizer(optimizer).param_groups
        rates = [group["lr"] for group in groups]
        if any(group["lr"] != rates[0] for group in _trained(groups)):
            patch.trigger()
            warmup_max_lr = rates
    original(self, optimizer, warmup_min_lr, warmup_max_lr, *args, **kwargs)


def _trained(groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
    live = [
        group for group in groups if any(parameter.requires_grad for parameter in group["params"])
    ]
    return live or [group for group in groups if not group["params"]]  # ZeRO-3 empties those
