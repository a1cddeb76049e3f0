from __future__ import annotations

import inspect
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.torch._library import NEWEST

HOME = "torch.utils.data.dataset"
SUBSET, STACK = f"{HOME}:Subset.__getitems__", f"{HOME}:StackDataset.__getitems__"

patch = Patch(
    "torch-subset-getitem",
    summary="DataLoader skips the `__getitem__` of a subclass of `Subset` or `StackDataset`",
    symptoms=[SILENT],
    cause="The loader prefers the inherited `__getitems__`, which reads the inner datasets "
    "directly. A wrapper whose `__getattr__` leads to such a dataset is skipped in the same way.",
    fix="Reads each item through the subclass or wrapper, unless it has its own `__getitems__`.",
    affects=releases("torch", since="2.1", open_through=NEWEST),
    unpatched="DataLoader never called the `__getitem__` of a subclass or wrapper of `Subset` or "
    "`StackDataset`, so whatever it does to a sample was left out.",
    limits="From 2.11 torch refuses such a subclass of `Subset`, and that error stays. An override "
    "that changes nothing is called too, and reported. An inner dataset with a "
    "`__getitems__` of its own is read as before, unless it is Hugging Face's, as that method may "
    "return a finished batch.",
    fingerprint=Fingerprint(
        SUBSET, STACK, digests=["42495bb5247a", "77029d32ecfb", "e176d6e552a6"]
    ),
)


@patch.wrap(SUBSET)
@patch.wrap(STACK, when=releases("torch", since="2.2"))
def read_through_the_subclass(original: Original, self: Any, indices: Any) -> Any:
    kind, inner = type(self), getattr(self, "dataset", None)
    is_skipped = kind.__module__ != HOME and _overrides_only_one(kind)
    if not ((is_skipped and _gives_samples(inner)) or _borrows(inner)) or _is_reading_one(self):
        return original(self, indices)
    patch.trigger()
    return [self[index] for index in indices]


@patch.wrap("torch.utils.data._utils.fetch:_MapDatasetFetcher.fetch")
def read_through_the_wrapper(original: Original, self: Any, possibly_batched_index: Any) -> Any:
    if not self.auto_collation or not _borrows(self.dataset):
        return original(self, possibly_batched_index)
    patch.trigger()
    return self.collate_fn([self.dataset[index] for index in possibly_batched_index])


def _borrows(dataset: Any) -> bool:
    """Another library's `__getitems__` may return a whole batch, so only torch's counts."""
    if not hasattr(type(dataset), "__getattr__"):
        return False
    method = getattr(dataset, "__getitems__", None)
    is_anothers = getattr(method, "__self__", dataset) is not dataset
    return is_anothers and getattr(method, "__module__", None) == HOME and _gives_samples(dataset)


def _gives_samples(dataset: Any) -> bool:
    """Whether `__getitems__` is sure to. That of a `Subset` hands on what its dataset's returns."""
    method = getattr(dataset, "__getitems__", None)
    module = getattr(method, "__module__", None) or ""
    if module != HOME:
        return method is None or module.startswith("datasets.")
    return _gives_samples(getattr(getattr(method, "__self__", None), "dataset", None))


def _overrides_only_one(kind: type) -> bool:
    def is_torchs(name: str) -> bool:
        return next(base for base in kind.__mro__ if name in vars(base)).__module__ == HOME

    return is_torchs("__getitems__") and not is_torchs("__getitem__")


def _is_reading_one(dataset: object) -> bool:
    """An override may itself be built on `__getitems__`."""
    frame = inspect.currentframe()
    while frame is not None:
        code = frame.f_code
        is_method = code.co_name == "__getitem__" and code.co_argcount
        if is_method and frame.f_locals.get(code.co_varnames[0]) is dataset:
            return True
        frame = frame.f_back
    return False
