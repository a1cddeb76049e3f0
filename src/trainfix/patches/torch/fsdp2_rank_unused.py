from __future__ import annotations

from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, Trait, rare
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._rank_guard.guard import BACKEND_ERRORS
from trainfix.patches.torch._library import NEWEST

REDUCE = "torch.distributed.fsdp._fully_shard._fsdp_param_group:FSDPParamGroup.post_backward"

patch = Patch(
    "torch-fsdp2-rank-unused",
    summary="`fully_shard` mixes up gradients when ranks use different parameters of one module",
    symptoms=[SILENT, CRASH],
    cause="Each rank packs only the gradients that it has into the reduce-scatter, so those of "
    "different parameters are summed, or the sizes differ. Gloo then aborts, and NCCL may hang.",
    fix="The ranks agree on which parameters any of them used, and fill in zeros for those. "
    "Opt-in, because each sharded module's backward pays a small all-reduce and a device sync.",
    affects=releases("torch", since="2.6", open_through=NEWEST, untested_since="2.3"),
    meets=rare("fully_shard, ranks on different layers", Trait.RANKS, Trait.FSDP2, Trait.UNUSED),
    shows_as=WRONG_GRADIENT,
    default=False,
    errors=BACKEND_ERRORS,
    unpatched="FSDP2 summed the gradients of different parameters when ranks used different ones.",
    limits="Turn it on for every rank. Each must still run every sharded module forward and "
    "backward, in the same order.",
    fingerprint=Fingerprint(
        REDUCE,
        digests=["1f99bb80f4ab", "815734c0c736", "afdc39ca00a9", "b41df57b410e", "fac2d0da401d"],
    ),
)


@patch.wrap(REDUCE, optional=True)
def fill_in_zeros(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    trained = [parameter for parameter in self.fsdp_params if parameter.sharded_param.requires_grad]
    if self.reduce_grads and trained and not getattr(self, "reduce_scatter_unused_params", False):
        used = [_has_gradient(sharded) for sharded in trained]
        for sharded, here, anywhere in zip(trained, used, _on_any_rank(self, used)):
            if anywhere and not here and hasattr(sharded, "_unsharded_param"):
                patch.trigger()
                _give_zeros(sharded, trained)
    return original(self, *args, **kwargs)


def _accumulated(fsdp_param: Any) -> Any:
    """The sum of earlier backward passes, where it is kept apart in a wider type."""
    return vars(fsdp_param).get("unsharded_accumulated_grad")  # later a mere view of `grad`


def _has_gradient(fsdp_param: Any) -> bool:
    whole = getattr(fsdp_param, "_unsharded_param", None)
    return _accumulated(fsdp_param) is not None or (whole is not None and whole.grad is not None)


def _on_any_rank(group: Any, used: list[bool]) -> list[int]:
    import torch

    mask = torch.tensor(used, dtype=torch.uint8, device=group.device)
    for name in ("shard_process_group", "replicate_process_group"):
        ranks = getattr(group.mesh_info, name, None)
        if ranks is not None and ranks.size() > 1:
            torch.distributed.all_reduce(mask, torch.distributed.ReduceOp.MAX, ranks)
    return list(mask.tolist())


def _give_zeros(fsdp_param: Any, siblings: list[Any]) -> None:
    import torch

    whole = fsdp_param.unsharded_param
    wide = [
        _accumulated(sibling).dtype for sibling in siblings if _accumulated(sibling) is not None
    ]
    if wide:  # torch wants one dtype in a reduction
        fsdp_param.unsharded_accumulated_grad = torch.zeros_like(whole, dtype=wide[0])
    else:
        whole.grad = torch.zeros_like(whole, dtype=getattr(whole, "grad_dtype", None))
