from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases

STEP = "deepspeed.runtime.zero.muon.muon_optimizer:MuonWithAuxAdam.step"

patch = Patch(
    "deepspeed-muon-without-zero",
    summary="Without ZeRO, Muon is plain SGD",
    symptoms=[SILENT],
    cause="The optimizer leaves momentum and orthogonalisation to ZeRO, and adds whatever it finds "
    "in a weight's gradient.",
    fix="Applies DeepSpeed's own Muon update to each gradient that is still a matrix.",
    affects=releases("deepspeed", since="0.17.6", fixed="0.19.7"),
    meets=rare("Muon without ZeRO", Trait.ZERO0, Trait.MUON),
    default_since="0.4.0",
    unpatched="Muon's matrices were stepped with their raw gradients, and without momentum.",
    fingerprint=Fingerprint(STEP, digests=["2fe652ea08a7", "b56a0d18adfb"]),
)


@patch.wrap(STEP)
def orthogonalise_first(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    import torch
    from deepspeed.runtime.zero.muon.original_muon import muon_update

    # ZeRO's partitions are flat, and hold the update already.
    groups = [group for group in self.param_groups if group["use_muon"]]
    matrices = [
        (group, parameter)
        for group in groups
        for parameter in group["params"]
        if parameter.dim() > 1
    ]
    if not matrices:
        return original(self, *args, **kwargs)
    closure = args[0] if args else kwargs.pop("closure", None)
    with torch.enable_grad():
        loss = closure() if closure else None
    with torch.no_grad():
        for group, matrix in (pair for pair in matrices if pair[1].grad is not None):
            patch.trigger()
            state = self.state[matrix]
            if "momentum_buffer" not in state:
                state["momentum_buffer"] = torch.zeros_like(matrix)
            method = {"ns_method": group["ns_method"]} if "ns_method" in group else {}
            update = muon_update(matrix.grad, state["momentum_buffer"], group["momentum"], **method)
            matrix.grad.copy_(update.reshape(matrix.shape))
    original(self, None, *args[1:], **kwargs)
    return loss
