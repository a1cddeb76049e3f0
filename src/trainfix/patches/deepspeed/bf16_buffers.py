from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import ENGINE

CONFIGURE = f"{ENGINE}._configure_distributed_model"

patch = Patch(
    "deepspeed-bf16-buffers",
    summary="Half precision rounds a model's float32 buffers, such as RoPE's frequencies",
    symptoms=[SILENT],
    cause="The engine casts the whole module to bf16 or fp16, and not only its parameters.",
    fix="Puts the buffers back as they were, except for BatchNorm's and InstanceNorm's statistics, "
    "which some kernels want in their weights' type.",
    affects=releases("deepspeed", since="0.3.1", fixed="0.19.2", untested_since="0"),
    meets=common("half precision with float32 buffers", Trait.DEEPSPEED, Trait.HALF),
    default=False,
    watches=True,
    unpatched="float32 buffers were rounded to half precision.",
    limits="It is opt-in, because nothing tells a buffer that must stay exact from one that must "
    "have the activations' type. `model.bfloat16()` rounds both, and a model that adds a table of "
    "positions to its input crashes unless that is rounded. A buffer that is made in half "
    "precision, as under `zero.Init`, stays so.",
    links=["https://github.com/deepspeedai/DeepSpeed/pull/8066"],
    fingerprint=Fingerprint(CONFIGURE, digests=["6725b8153eff", "3ccf641d49c8", "dfaee52d2994"]),
)


@patch.wrap(CONFIGURE)
def spare_the_buffers(original: Original, self: Any, model: Any) -> None:
    import torch
    from torch.nn.modules import batchnorm, instancenorm

    wide = [
        (module._buffers, name, buffer)
        for module in model.modules()
        if not isinstance(module, (batchnorm._BatchNorm, instancenorm._InstanceNorm))
        for name, buffer in module._buffers.items()
        if buffer is not None and buffer.dtype in (torch.float32, torch.float64)
    ]
    original(self, model)
    for table, name, buffer in wide:
        if table[name].dtype == buffer.dtype:
            continue
        if patch.is_on():
            patch.trigger()
            table[name] = buffer.to(table[name].device)
        elif _is_rounded(buffer, table[name].dtype):
            patch.corrects()
            return


def _is_rounded(buffer: Any, dtype: Any) -> bool:
    """A mask of ones and zeros loses nothing."""
    import torch

    is_plain = type(buffer) is torch.Tensor and buffer.layout == torch.strided
    if not is_plain or buffer.device.type == "meta":
        return False
    return bool((buffer.to(dtype).to(buffer.dtype) - buffer).abs().gt(0).any())
