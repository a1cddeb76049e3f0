from __future__ import annotations

import copy
import sys
from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch
from trainfix.patches.lightning._package import Package, for_each_package


@for_each_package
def declare(package: Package) -> Patch:
    save = f"{package.trainer}.plugins.io.async_plugin:AsyncCheckpointIO.save_checkpoint"
    patch = Patch(
        package.patch_id("async-checkpoint"),
        summary="`AsyncCheckpointIO` saves weights and optimizer state of later steps",
        symptoms=[SILENT],
        cause="Its thread writes the live tensors, while training goes on changing them.",
        fix="Hands the thread a copy.",
        affects=package.releases(fixed="2.5.4"),
        meets=rare("AsyncCheckpointIO"),
        default_since="0.4.0",
        unpatched="a checkpoint that was written in the background could hold values of later "
        "steps.",
        limits="Each checkpoint that waits to be written holds a copy of the weights on their "
        "device, and of its other tensors on the host. Tensors inside objects other than dicts, "
        "lists and tuples are not copied, nor is anything that refuses to be.",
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
        self._containers: dict[int, Any] = {}  # by the id of the original

    def of(self, value: Any, stays: bool = False) -> Any:
        if id(value) in self._containers:  # it may hold itself
            return self._containers[id(value)]
        try:
            return self._copy(value, stays)
        except Exception:  # Lightning may yet be able to save it, as it does without the patch
            self._containers.pop(id(value), None)
            return value

    def _copy(self, value: Any, stays: bool) -> Any:
        if isinstance(value, dict):
            # Keeps the class, and a state dict's `_metadata`. A frozen dict gives itself.
            result = self._containers[id(value)] = copy.copy(value)
            for key, item in dict.items(value) if result is not value else ():
                # `load_from_checkpoint` puts the model where the saved weights were.
                dict.__setitem__(result, key, self.of(item, stays or key == "state_dict"))
            return result
        if type(value) is list:
            items = self._containers[id(value)] = []
            items += (self.of(item, stays) for item in value)
            return items
        if type(value) is tuple:
            return tuple(self.of(item, stays) for item in value)
        is_tensor = isinstance(value, sys.modules["torch"].Tensor)
        return self._of_tensor(value, stays) if is_tensor else value

    def _of_tensor(self, tensor: Any, stays: bool) -> Any:
        torch = sys.modules["torch"]
        if torch.nn.parameter.is_lazy(tensor):  # its layer's first call fills it in place
            return type(tensor)(tensor.requires_grad, tensor.device, tensor.dtype)
        if not tensor.is_inference():
            self.writes.append((tensor, tensor._version))
        if type(tensor) is not torch.Tensor or tensor.layout != torch.strided:
            return copy.deepcopy(tensor) if tensor.is_leaf else tensor.detach().clone()
        # Tied weights stay one tensor in the file.
        memory = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        key = (stays, memory, tensor.is_conj(), tensor.is_neg(), tensor.requires_grad)
        if key not in self._copies:
            copied = tensor.detach().to(tensor.device if stays else "cpu", copy=True)
            vars(copied).update(vars(tensor))
            self._copies[key] = copied.requires_grad_(tensor.requires_grad)
        return self._copies[key]
