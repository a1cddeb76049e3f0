from __future__ import annotations

from typing import Any

from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._precision import is_half, is_narrow

TARGET = "torch.utils.tensorboard._convert_np:_prepare_pytorch"
CASTS_BF16_TO_FP16 = releases("torch", since="2.3.0")

patch = Patch(
    "torch-tensorboard-low-precision",
    summary="torch.utils.tensorboard logs small bf16 values as 0 and large ones as inf, or crashes",
    symptoms=[SILENT, CRASH],
    cause="Tensors go to NumPy, which has no bf16 or fp8. From torch 2.3 bf16 is first cast to "
    "fp16, whose range is far smaller: 3e-9 becomes 0, and 3e6 becomes inf.",
    fix="Widens bf16, fp16 and fp8 to float32, which holds all their values exactly.",
    affects=releases("torch", since="1.4.0", open_through="2.16.0", untested_since="1.1"),
    errors=["Got unsupported ScalarType BFloat16", "Got unsupported ScalarType Float8"],
    unpatched="TensorBoard got bf16 values cast to fp16: rounded below 6e-5, 0 below 3e-8, and "
    "inf above 65504.",
    fingerprint=Fingerprint(TARGET, digests=["96d2affd178f", "96c1a9136e18"]),
)


@patch.wrap(TARGET)
def widen(original: Original, x: Any) -> Any:
    if not is_narrow(x):
        return original(x)
    wide = x.detach().cpu().float()
    if x.element_size() == 1 or not (is_half(x) or CASTS_BF16_TO_FP16.covers_installed()):
        patch.trigger(changed_result=False)
    elif (wide.half().float() - wide).abs().gt(0).any():
        patch.trigger()
    return original(wide)
