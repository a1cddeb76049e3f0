from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import HANG, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import ZERO_3

patch = Patch(
    "deepspeed-mics-wrong-group",
    summary="MiCS with more than one replica hangs in its first step",
    symptoms=[HANG],
    cause="ZeRO-3 now asks each weight which ranks hold its shards. Under MiCS a weight names all "
    "ranks, although it is sharded only within its replica.",
    fix="Answers with the ranks of the weight's replica, which the releases before used.",
    affects=releases("deepspeed", since="0.19.3", fixed="0.19.7"),
    meets=rare("MiCS with several replicas", Trait.ZERO3, Trait.MICS),
    default_since="0.7.0",
    limits="0.19.7 does not mend MiCS, but removes it.",
    fingerprint=Fingerprint(
        "deepspeed.runtime.zero.mics:MiCS_Optimizer.__init__", digests=["3050904bac9d"]
    ),
)


@patch.wrap(f"{ZERO_3}._get_param_partition_group", optional=True)  # a git build may predate it
def name_the_replica(original: Original, self: Any, param: Any) -> Any:
    mics = getattr(param, "comm", None)
    if (getattr(mics, "param_repli_size", None) or 1) == 1:
        return original(self, param)
    patch.trigger(changed_result=False)
    return param.comm.param_shard_group
