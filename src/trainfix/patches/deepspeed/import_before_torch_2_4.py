from __future__ import annotations

from typing import Any, Callable, Iterator

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, Fingerprint, Patch, releases
from trainfix.patches._overrides import override_name

LINEAR = "deepspeed.runtime.zero.linear"

patch = Patch(
    "deepspeed-import-before-torch-2-4",
    summary="`import deepspeed` fails on a torch before 2.4",
    symptoms=[CRASH],
    cause="ZeRO-3's linear layer is decorated with `torch.amp.custom_fwd` and `custom_bwd`, which "
    "older releases of torch keep under each device.",
    fix="Gives `torch.amp` the device's decorators while that one DeepSpeed module is imported.",
    affects=releases("deepspeed", since="0.18.7", fixed="0.18.9") & releases("torch", fixed="2.4"),
    meets=common("any import of deepspeed"),
    default_since="0.4.0",
    errors=["module 'torch.amp' has no attribute 'custom_fwd'"],
    limits="trainfix must be on before `import deepspeed`.",
    fingerprint=Fingerprint(LINEAR, digests=["aefbbf2a6ff5"]),
)


@patch.around_import(LINEAR)
def supply_the_decorators() -> Iterator[None]:
    import torch

    names = vars(torch.amp)
    if "custom_fwd" in names:
        yield
        return
    patch.trigger()
    forward, backward = map(_of_the_device, ("custom_fwd", "custom_bwd"))
    with override_name(names, "custom_fwd", forward), override_name(names, "custom_bwd", backward):
        yield


def _of_the_device(name: str) -> Callable[..., Any]:
    def decorate(function: Any, *, device_type: str) -> Any:
        import torch

        decorator = getattr(getattr(getattr(torch, device_type, None), "amp", None), name, None)
        return decorator(function) if decorator else function

    return decorate
