from __future__ import annotations

import sys
from typing import Any, Iterator

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.torch import _fetched_rows
from trainfix.patches.torch._library import NEWEST

HOME = "torch.utils.data.dataset"
SUBSET, STACK = f"{HOME}:Subset.__getitems__", f"{HOME}:StackDataset.__getitems__"

patch = Patch(
    "torch-subset-getitem",
    summary="DataLoader skips the `__getitem__` of a subclass of `Subset` or `StackDataset`",
    symptoms=[SILENT],
    cause="The loader prefers the inherited `__getitems__`, which reads the inner datasets "
    "directly. A wrapper whose `__getattr__` leads to such a dataset is skipped in the same way.",
    fix="Reads each item through the subclass or wrapper, unless it has its own `__getitems__`. "
    "A Hugging Face dataset inside is still read a batch at a time.",
    affects=releases("torch", since="2.1", open_through=NEWEST),
    meets=rare("a subclass of Subset or StackDataset"),
    default_since="0.4.0",
    unpatched="DataLoader never called the `__getitem__` of a subclass or wrapper of `Subset` or "
    "`StackDataset`, so whatever it does to a sample was left out.",
    limits="From 2.11 torch itself refuses such a subclass of `Subset`. An override that changes "
    "nothing is called too, and logged unless its rows are Hugging Face's; a `StackDataset` then "
    "takes its random draws sample by sample. Any other inner dataset with its own `__getitems__` "
    "is read as before, since it may return a finished batch.",
    fingerprint=Fingerprint(
        SUBSET, STACK, digests=["42495bb5247a", "77029d32ecfb", "e176d6e552a6"]
    ),
)
patch.wrap(_fetched_rows.READ, optional=True)(_fetched_rows.serve)


# In the loader, and not in `__getitems__`: an override may itself be built on that method.
@patch.wrap("torch.utils.data._utils.fetch:_MapDatasetFetcher.fetch")
def read_through_the_override(original: Original, self: Any, possibly_batched_index: Any) -> Any:
    dataset, indices = self.dataset, possibly_batched_index
    if not (self.auto_collation and _skips_an_override(dataset) and _gives_samples(dataset)):
        return original(self, indices)
    indices = list(indices)
    rows = _fetched_rows.Rows(_batches(dataset, indices))
    if not rows.match_keys:  # not fetched again, as the transform may draw or count
        return self.collate_fn(rows.fetched) if _only_subsets(dataset) else original(self, indices)
    samples = rows.read(dataset, indices)
    if not patch.triggered and not rows.are(samples):
        patch.trigger()
    return self.collate_fn(samples)


def _batch_reader(dataset: Any) -> Any:
    """The `Subset` or `StackDataset` whose inherited `__getitems__` answers for this dataset."""
    method = getattr(dataset, "__getitems__", None)
    if getattr(method, "__module__", None) != HOME:
        return None
    reader = getattr(method, "__self__", None)
    if reader is dataset:
        return reader if _is_torchs(type(dataset), "__getitems__") else None
    return reader if hasattr(type(dataset), "__getattr__") else None


def _is_torchs(kind: type, method: str) -> bool:
    for base in kind.__mro__:
        if method in vars(base):
            return base.__module__ == HOME
    return False


def _is_subset(reader: object) -> bool:
    return isinstance(reader, sys.modules[HOME].Subset)


def _only_subsets(dataset: Any) -> bool:
    """Those pass on any number of rows, where a `StackDataset` raises."""
    reader = _batch_reader(dataset)
    return reader is None or (_is_subset(reader) and _only_subsets(reader.dataset))


def _parts(reader: Any) -> Any:
    if _is_subset(reader):
        return [getattr(reader, "dataset", None)]
    parts = getattr(reader, "datasets", ())
    return parts.values() if isinstance(parts, dict) else parts


def _skips_an_override(dataset: Any) -> bool:
    while type(dataset) is sys.modules[HOME].Subset:  # the common case, asked for every batch
        dataset = dataset.dataset
    reader = _batch_reader(dataset)
    if reader is None:
        return False
    is_skipped = reader is not dataset or not _is_torchs(type(dataset), "__getitem__")
    return is_skipped or any(map(_skips_an_override, _parts(reader)))


def _gives_samples(dataset: Any) -> bool:
    """Another library's `__getitems__` may be faster than its single reads, or give a batch."""
    reader = _batch_reader(dataset)
    if reader is not None:
        return all(map(_gives_samples, _parts(reader)))
    return getattr(dataset, "__getitems__", None) is None or _fetched_rows.can_share(dataset)


def _batches(dataset: Any, indices: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """The batches that torch would have asked of Hugging Face's datasets."""
    reader = _batch_reader(dataset)
    if reader is None:
        if _fetched_rows.can_share(dataset):
            yield dataset, indices
        return
    for part in _parts(reader):
        if getattr(part, "__getitems__", None) is None:
            continue
        try:
            keys = [reader.indices[at] for at in indices] if _is_subset(reader) else indices
        except (IndexError, TypeError):  # the override numbers its samples in its own way
            continue
        yield from _batches(part, keys)
