from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import ENGINE

patch = Patch(
    "deepspeed-moe-clipping",
    summary="Float32 without ZeRO clips a mixture of experts by too small a norm",
    symptoms=[SILENT],
    cause="Each rank takes the norm of the experts that it holds, and the ranks' norms are "
    "averaged where their squares should be summed.",
    fix="Sums the experts' squares over their group, in place of that average.",
    affects=releases("deepspeed", since="0.6.0", fixed="0.20.2", untested_since="0.5.0"),
    meets=rare("clipping experts in float32, no ZeRO", Trait.ZERO0, Trait.FP32, Trait.EXPERTS),
    shows_as=[FindingKind.CLIPPING],
    default_since="0.4.0",
    unpatched="gradients were clipped by a norm that left out other ranks' experts.",
    limits="With a pipeline or tensor parallelism the norm stays DeepSpeed's. Until it first "
    "clips, a run with expert parallelism reads the norm from the device once a step.",
    needs=["deepspeed-moe-expert-scale"],
    fingerprint=Fingerprint(
        "deepspeed.runtime.utils:clip_grad_norm_", digests=["b665ffbaef01", "5ec95ef1249a"]
    ),
)


@patch.wrap(f"{ENGINE}.clip_fp32_gradients")
def count_every_expert(original: Original, self: Any) -> Any:
    import torch

    if self.mpu is not None or not self.has_moe_layers:
        return original(self)
    params = list(self.module.parameters())
    names = [_split_over(self, parameter) for parameter in params]
    if not any(names):
        return original(self)
    # By name, so that every rank takes the groups in one order, whichever experts were used.
    squares = {name: torch.zeros((), device=params[0].device) for name in sorted({"", *names})}
    grads = [
        (name, parameter.grad.data)
        for name, parameter in zip(names, params)
        if parameter.grad is not None
    ]
    for name, grad in grads:
        squares[name] += grad.float().norm() ** 2
    for name in filter(None, squares):
        torch.distributed.all_reduce(squares[name], group=self.expert_parallel_group[name])
    norm = torch.stack(list(squares.values())).sum().sqrt()
    share = (self.gradient_clipping() / (norm + 1e-6)).clamp(max=1)
    for _, grad in grads:
        grad.mul_(share)
    if not patch.triggered and share < 1:
        patch.trigger()
    return norm


def _split_over(engine: Any, param: Any) -> str:
    """The name of the group whose ranks hold different experts here. Empty if all hold this one."""
    from torch.distributed import get_world_size

    name = getattr(param, "group_name", "")
    group = None if getattr(param, "allreduce", True) else engine.expert_parallel_group.get(name)
    return name if group is not None and get_world_size(group) > 1 else ""
