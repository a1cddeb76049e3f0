from __future__ import annotations

import contextlib
import inspect
import sys
import weakref
from typing import Any, Hashable, NamedTuple

from trainfix.core.bug import common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.lightning import _loaders
from trainfix.patches.lightning._library import NEWEST
from trainfix.patches.lightning._package import Package, for_each_package


class _Epochs(NamedTuple):
    """A sampler's, when a fetcher made its first iterator."""

    unpatched: object
    used: object
    is_the_scripts: bool


@for_each_package
def declare(package: Package) -> Patch:
    loops = f"{package.trainer}.loops"
    start = f"{loops}.training_epoch_loop:_TrainingEpochLoop.on_run_start"
    patch = Patch(
        package.patch_id("resume-sampler-epoch"),
        summary="The first epoch after a resume is shuffled like epoch 0",
        symptoms=[SILENT],
        cause="The loader's iterator is made before `set_epoch`, and its workers read the order at "
        "once. Before 2.5.3 this takes `max_steps`, or a checkpoint from inside an epoch.",
        fix="Sets the epoch first. Where it is not known by then, as when "
        "`estimated_stepping_batches` made the iterator, makes the iterator again.",
        affects=releases(
            package.library,
            since="2.1",
            open_through=NEWEST,
            untested_since="1.8" if package.oldest == "2.1" else None,
        ),
        meets=common("a resume with shuffled data"),
        default_since="0.4.0",
        unpatched="the first epoch after a resume took its samples in the order of epoch 0.",
        limits="It acts on samplers that have `set_epoch` and an `epoch`, and not on plain "
        "`shuffle=True`. An epoch that your script has set is kept. If the loader, its sampler or "
        "its dataset has `load_state_dict`, the iterator is not made again, and only torch's "
        "`DistributedSampler` is told its epoch early.",
        fingerprint=Fingerprint(
            start,
            f"{loops}.fit_loop:_FitLoop.setup_data",
            digests=[
                "421ad4fe3eec",
                "b051ccd98b4e",
                "b8cdebc967a9",
                "c3d007d04ed4",
                "d5f08d315f41",
            ],
        ),
    )
    first: weakref.WeakKeyDictionary[Any, dict[int, _Epochs]] = weakref.WeakKeyDictionary()
    # An earlier `fit` leaves its last epoch in a sampler, and that is not the script's doing.
    left_at: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()

    @patch.wrap(f"{loops}.utilities:_select_data_fetcher")
    def set_the_epoch_first(original: Original, trainer: Any, stage: Any) -> Any:
        fetcher, loop = original(trainer, stage), trainer.fit_loop
        if stage != "train" or loop._combined_loader is None:
            return fetcher
        is_resuming = _epoch(loop) and (loop.restarting or getattr(loop, "is_resuming", False))
        epochs = first[fetcher] = {}
        for loader in loop._combined_loader.flattened:
            for sampler in _samplers(loader):
                own = sampler.epoch
                usual = (_epoch(loop) - 1, _epoch(loop), _left_in(sampler, left_at))
                is_the_scripts = isinstance(own, int) and own > 0 and own not in usual
                is_stale = is_resuming and own != _epoch(loop) and not is_the_scripts
                if is_stale and _may_set_early(sampler, loader):
                    sampler.set_epoch(_epoch(loop))
                epochs.setdefault(id(sampler), _Epochs(own, sampler.epoch, is_the_scripts))
        return fetcher

    @patch.wrap(start)
    def replace_a_stale_iterator(original: Original, self: Any, data_fetcher: Any) -> None:
        # The fetcher's own `iterator` is the combined loader, and so never changes.
        combined = data_fetcher.combined_loader
        epochs, iterator = first.pop(data_fetcher, None), combined._iterator
        original(self, data_fetcher)
        for loader in combined.flattened:
            for sampler in _samplers(loader):
                with contextlib.suppress(TypeError):  # it may be unhashable
                    left_at[sampler] = sampler.epoch
        is_in_use = combined._iterator is iterator and not self._num_ready_batches_reached()
        if not epochs or not is_in_use:
            return
        # The mid-epoch patch may have wound the epoch back to 0 since it was set.
        was_set = any(epoch.used != epoch.unpatched for epoch in epochs.values())
        if not _epoch(self.trainer.fit_loop) and not was_set:
            return
        read = [
            (epochs[id(sampler)], sampler.epoch)
            for sampler in _shuffled(combined)
            if id(sampler) in epochs
        ]
        # There Lightning skips `on_train_epoch_start`, in which the script would set it again.
        if getattr(self.trainer.fit_loop, "restarted_mid_epoch", False):
            read = [(then, now) for then, now in read if not then.is_the_scripts]
        if any(then.used != now for then, now in read):
            if _loaders.any_keeps_its_place(combined.flattened):
                return
            with sys.modules["torch"].random.fork_rng(devices=[]):  # an iterator draws a seed
                iter(data_fetcher)
            data_fetcher.fetched += self.batch_progress.current.ready
        if any(then.unpatched != now for then, now in read):
            patch.trigger()

    return patch


def _epoch(fit_loop: Any) -> int:
    return int(fit_loop.epoch_progress.current.processed)


def _samplers(loader: Any) -> list[Any]:
    """Without an `epoch`, nothing shows whether a sampler was told of it already, or cares."""
    return [sampler for sampler in _loaders.samplers_of(loader) if hasattr(sampler, "epoch")]


def _left_in(sampler: Any, left_at: Any) -> object:
    return left_at[sampler] if isinstance(sampler, Hashable) and sampler in left_at else None


def _may_set_early(sampler: Any, loader: Any) -> bool:
    """A user's `set_epoch` may draw random numbers, or forget a restored place."""
    is_torchs = getattr(sampler.set_epoch, "__module__", None) == "torch.utils.data.distributed"
    if is_torchs and not hasattr(_loaders.wrapped_by(sampler), "set_epoch"):
        return True
    return bool(getattr(loader, "num_workers", 0)) and not _loaders.any_keeps_its_place([loader])


def _shuffled(combined: Any) -> list[Any]:
    """The samplers whose order depends on the epoch, and has been read."""
    found = []
    for loader, iterator in zip(combined.flattened, combined._iterator.iterators):
        order = getattr(iterator, "_sampler_iter", iterator)
        if not inspect.isgenerator(order) or inspect.getgeneratorstate(order) != "GEN_CREATED":
            found += [sampler for sampler in _samplers(loader) if not _never_shuffles(sampler)]
    return found


def _never_shuffles(sampler: Any) -> bool:
    """Lightning's wrapper says `shuffle=False` around a sampler that may yet shuffle."""
    wrapped = _loaders.wrapped_by(sampler)
    return getattr(sampler, "shuffle", True) is False and not hasattr(wrapped, "set_epoch")
