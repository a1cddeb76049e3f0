"""`torch.amp`'s names that take a device, on top of `torch.cuda.amp`."""

from __future__ import annotations

from typing import Any

import torch
from torch.cuda import amp


def _require_cuda(device: Any, what: str, release: str) -> None:
    if torch.device(device).type != "cuda":
        raise ValueError(f"trainfix: torch.amp.{what} for {device} needs torch {release}.")


class _BaseOfCudas(type):
    """Where torch has this scaler, CUDA's is a subclass of it."""

    def __subclasscheck__(cls, other: type) -> bool:
        is_cudas = cls is GradScaler and issubclass(other, amp.GradScaler)
        return is_cudas or super().__subclasscheck__(other)

    def __instancecheck__(cls, instance: object) -> bool:
        return cls.__subclasscheck__(type(instance))


class GradScaler(amp.GradScaler, metaclass=_BaseOfCudas):  # type: ignore[misc]
    def __init__(self, device: Any = "cuda", *args: Any, **kwargs: Any) -> None:
        if args[4] if len(args) > 4 else kwargs.get("enabled", True):
            _require_cuda(device, "GradScaler", "2.3")
        super().__init__(*args, **kwargs)


def custom_fwd(fwd: Any = None, *, device_type: str, cast_inputs: Any = None) -> Any:
    _require_cuda(device_type, "custom_fwd", "2.4")
    decorate = amp.custom_fwd if cast_inputs is None else amp.custom_fwd(cast_inputs=cast_inputs)
    return decorate if fwd is None else decorate(fwd)


def custom_bwd(bwd: Any = None, *, device_type: str) -> Any:
    _require_cuda(device_type, "custom_bwd", "2.4")
    return amp.custom_bwd if bwd is None else amp.custom_bwd(bwd)


def __getattr__(name: str) -> Any:
    """For a torch that has no `torch.amp` at all."""
    if name == "autocast" and hasattr(torch, name):
        return torch.autocast
    raise AttributeError(name)
