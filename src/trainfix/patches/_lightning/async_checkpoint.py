from __future__ import annotations

import copy
import sys
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch
from trainfix.patches._lightning import Package


def declare(package: Package) -> Patch:
    save = f"{package.trainer}.plugins.io.async_plugin:AsyncCheckpointIO.save_checkpoint"
    patch = Patch(
        package.patch_id("async-checkpoint"),
        summary="`AsyncCheckpointIO` saves weights and optimizer state of later steps",
        symptoms=[SILENT],
        cause="Its thread writes the live tensors, while training goes on changing them.",
        fix="Hands the thread a copy.",
        affects=package.releases(fixed="2.5.4"),
        unpatched="a checkpoint that was written in the background could hold values of later "
        "steps.",
        limits="Each checkpoint that waits to be written holds a copy of the weights on their "
        "device, and of its other tensors on the host. Tensors inside objects other than dicts, "
        "lists and tuples are not copied.",
        fingerprint=Fingerprint(save, digests=["4f67a9079dfc", "c8e8889332d6"]),
    )

    @patch.wrap(save)
    def save_a_copy(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
        snapshot = _Snapshot()
        original(self, *snapshot.of(args), **snapshot.of(kwargs))
        writes = snapshot.writes

        def report() -> None:  # the only thread runs this once the file is written
            if any(tensor._version != count for tensor, count in writes):
                patch.trigger()

        self._executor.submit(report)

    return patch


class _Snapshot:
    def __init__(self) -> None:
        self.writes: list[tuple[Any, int]] = []
        self._copies: dict[object, Any] = {}

    def of(self, value: Any, stays: bool = False) -> Any:
        torch = sys.modules["torch"]
        if isinstance(value, dict):
            result = copy.copy(value)  # keeps the class, and a state dict's `_metadata`
            for key, one in value.items():
                # `load_from_checkpoint` puts the model where the saved weights were.
                dict.__setitem__(result, key, self.of(one, stays or key == "state_dict"))
            return result
        if type(value) in (list, tuple):
            return type(value)(self.of(one, stays) for one in value)
        return self._of_tensor(value, stays) if isinstance(value, torch.Tensor) else value

    def _of_tensor(self, tensor: Any, stays: bool) -> Any:
        torch = sys.modules["torch"]
        if not tensor.is_inference():
            self.writes.append((tensor, tensor._version))
        if type(tensor) is not torch.Tensor or tensor.layout != torch.strided:
            return copy.deepcopy(tensor) if tensor.is_leaf else tensor.detach().clone()
        # Tied weights stay one tensor in the file.
        key = (stays, tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        if key not in self._copies:
            self._copies[key] = tensor.detach().to(tensor.device if stays else "cpu", copy=True)
        return self._copies[key]
