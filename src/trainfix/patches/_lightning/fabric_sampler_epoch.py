from __future__ import annotations

import itertools
import weakref
from typing import Any, Iterator

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch
from trainfix.patches._lightning import Package, loaders


def declare(package: Package, newest: str) -> Patch:
    iterate = f"{package.fabric}.wrappers:_FabricDataLoader.__iter__"
    patch = Patch(
        package.patch_id("fabric-sampler-epoch"),
        summary="Fabric overwrites a script's `set_epoch`, so a resume repeats the first orders",
        symptoms=[SILENT],
        cause="Its loader sets the sampler's epoch to the number of passes that it has made.",
        fix="Counts on from an epoch that the script has set. Opt-in, because it changes the "
        "order of a run that numbers its epochs from 1.",
        affects=package.releases(open_through=newest),
        default=False,
        unpatched="Fabric replaced the epoch that the script gave its sampler with its own count.",
        limits="The script must call `set_epoch` after a resume: Fabric saves no epoch.",
        fingerprint=Fingerprint(iterate, digests=["908ba75af0cd"]),
    )
    # What Fabric's last call left in a loader's samplers, which may add a start of their own.
    left: weakref.WeakKeyDictionary[Any, list[object]] = weakref.WeakKeyDictionary()

    @patch.wrap(iterate)
    def follow_the_script(original: Original, self: Any) -> Any:
        for epoch in _epochs(self):
            due = self._num_iter_calls
            if isinstance(epoch, int) and epoch not in (due - 1, due, *left.get(self, ())):
                patch.trigger()
                self._num_iter_calls = epoch
        return noting_the_epochs(self, original(self))

    def noting_the_epochs(loader: Any, batches: Iterator[Any]) -> Iterator[Any]:
        """Fabric sets them only when it is asked for the first batch."""
        first = list(itertools.islice(batches, 1))
        left[loader] = _epochs(loader)
        if first:
            yield first.pop()
            yield from batches

    return patch


def _epochs(loader: Any) -> list[object]:
    return [getattr(sampler, "epoch", None) for sampler in loaders.samplers_of(loader._dataloader)]
