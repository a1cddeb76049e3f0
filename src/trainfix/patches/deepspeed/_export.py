"""See the model's own state as `zero_to_fp32` reads it, without reading the file again."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Callable, Iterable, Iterator

from trainfix.patches._overrides import override_name

EXPORT = "deepspeed.utils.zero_to_fp32"
ASSEMBLE = f"{EXPORT}:_get_fp32_state_dict_from_zero_checkpoint"
THE_SCRIPT = (
    "The copy of `zero_to_fp32.py` in a checkpoint's folder is a script of its own, and stays "
    "wrong. Call the functions of `deepspeed.utils.zero_to_fp32` instead."
)


class _WatchedTorch:
    """torch as the export sees it. Each file is read once, and with the export's own options."""

    def __init__(self, torch: Any, pick: Callable[[Any], Any]) -> None:
        self._torch, self._pick = torch, pick
        self.picked: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._torch, name)

    def load(self, *args: Any, **kwargs: Any) -> Any:
        saved = self._torch.load(*args, **kwargs)
        if not self.picked and isinstance(saved, dict) and "module" in saved:
            self.picked.append(self._pick(saved))
        return saved


@contextlib.contextmanager
def picking(pick: Callable[[Any], Any]) -> Iterator[list[Any]]:
    """A list that gets `pick` of the first model state, which is the one that the export uses."""
    names = vars(sys.modules[EXPORT])
    watched = _WatchedTorch(names["torch"], pick)
    with override_name(names, "torch", watched):
        yield watched.picked


def tensors_in(saved: Any) -> dict[str, Any]:
    import torch

    return {
        name: tensor
        for name, tensor in (saved.get("module") or {}).items()
        if torch.is_tensor(tensor) and not tensor.is_sparse and not name.endswith("_extra_state")
    }


def trained_in(saved: Any) -> set[str]:
    return {name for group in saved.get("param_shapes") or () for name in group}


def place_of(tensor: Any) -> object:
    """Equal for the names of one weight. ZeRO-3's placeholders have a storage, but no address."""
    storage = getattr(tensor, "untyped_storage", tensor.storage)()
    return storage._cdata, tensor.storage_offset(), tensor.shape, tensor.stride()


def left_out(saved: Any, trained: Iterable[str]) -> dict[str, Any]:
    """What is neither trained nor a buffer. Nothing if the state has other names than those."""
    tensors, names = tensors_in(saved), set(trained)
    if not names.issubset(tensors):
        return {}
    # By place: a second name of a trained weight would overwrite it with a rounded copy.
    exported = names.union(saved.get("buffer_names", ())).intersection(tensors)
    places = {place_of(tensors[name]) for name in exported}
    return {name: tensor for name, tensor in tensors.items() if place_of(tensor) not in places}
