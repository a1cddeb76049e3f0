from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.accelerate._loaders import LOADERS

REACHES_INNER_SAMPLER = releases(
    "accelerate",
    since=Edge(
        "1.7",
        "accelerate.data_loader:DataLoaderShard.set_epoch",
        text=r"batch_sampler\.batch_sampler",
    ),
)

patch = Patch(
    "accelerate-resume-epoch",
    summary="Resuming inside a later epoch takes the first one's order: rows repeat or are lost",
    symptoms=[SILENT],
    cause="`skip_first_batches` builds a loader whose epoch is 0. It passes that on to a dataset "
    "with `set_epoch`, such as a stream, and from 1.7 to Trainer's sampler too.",
    fix="The new loader starts with the epoch of the one that it was made from.",
    affects=releases("accelerate", since="0.24", fixed="1.15"),
    meets=common("a resume in mid-epoch"),
    default_since="0.4.0",
    links=[
        "https://github.com/huggingface/transformers/issues/40690",
        "https://github.com/huggingface/accelerate/issues/4071",
    ],
    unpatched="the resumed epoch went on in the order of epoch 0.",
    limits="A loop of your own must still call `set_epoch` on its loader in each epoch: an epoch "
    "that the loader has only counted to is not passed on. XLA's loaders are left alone.",
    fingerprint=Fingerprint(
        f"{LOADERS}:skip_first_batches", digests=["28ec6afc3764", "d593964fb7cc"]
    ),
)
patch.asks(REACHES_INNER_SAMPLER)
_corrected: weakref.WeakSet[Any] = weakref.WeakSet()  # unless the caller yet sets their epoch
# The epoch that a pass left each loader at. A script may since have gone back to a checkpoint.
_counted: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()


@patch.wrap(f"{LOADERS}:skip_first_batches")
def keep_the_epoch(original: Original, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
    skipping = original(dataloader, *args, **kwargs)
    epoch = getattr(dataloader, "iteration", 0)
    if epoch and getattr(skipping, "iteration", None) == 0 and _counted.get(dataloader) != epoch:
        skipping.iteration = epoch
        if _passes_epoch_on(skipping):
            _corrected.add(skipping)
    return skipping


@patch.wrap(f"{LOADERS}:DataLoaderShard.set_epoch")
@patch.wrap(f"{LOADERS}:DataLoaderDispatcher.set_epoch")
def note_own_epoch(original: Original, self: Any, epoch: int) -> Any:
    _corrected.discard(self)
    _counted.pop(self, None)
    return original(self, epoch)


@patch.wrap(f"{LOADERS}:DataLoaderStateMixin.begin")
def report(original: Original, self: Any) -> Any:
    if self in _corrected:
        patch.trigger()
    return original(self)


@patch.wrap(f"{LOADERS}:DataLoaderStateMixin.end")
def note_the_count(original: Original, self: Any) -> Any:
    _counted[self] = getattr(self, "iteration", None)
    return original(self)


def _passes_epoch_on(loader: Any) -> bool:
    from accelerate.data_loader import DataLoaderShard, IterableDatasetShard

    dataset, batches = loader.dataset, loader.batch_sampler
    if isinstance(dataset, IterableDatasetShard):
        dataset = dataset.dataset
        if hasattr(dataset, "generator"):  # the shard seeds it with the epoch
            return True
    told = [dataset, getattr(batches, "sampler", None)]
    if isinstance(loader, DataLoaderShard) and REACHES_INNER_SAMPLER.covers_installed():
        told.append(getattr(getattr(batches, "batch_sampler", None), "sampler", None))
    return any(hasattr(holder, "set_epoch") for holder in told)
