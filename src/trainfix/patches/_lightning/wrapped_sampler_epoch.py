from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch
from trainfix.patches._lightning import Package, loaders


def declare(package: Package) -> Patch:
    wrapper = f"{package.fabric}.utilities.distributed:DistributedSamplerWrapper"
    patch = Patch(
        package.patch_id("wrapped-sampler-epoch"),
        summary="On several devices, a custom sampler stays at epoch 0 for the whole run",
        symptoms=[SILENT],
        cause="Trainer and Fabric put it inside `DistributedSamplerWrapper`, whose `set_epoch` "
        "does not reach it.",
        fix="Passes the epoch on, as a run on one device does.",
        affects=package.releases(fixed="2.6.1"),
        unpatched="a custom sampler was never told of a new epoch, and chose the same samples in "
        "each.",
        limits="Fabric only counts its passes, and a script may know better. So there the sampler "
        "must have an `epoch`, and is left alone once anything else has changed that.",
        fingerprint=Fingerprint(wrapper, digests=["3372070095d2", "757704f35644"]),
    )
    last_from_fabric: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()

    @patch.wrap(f"{package.fabric}.wrappers:_FabricDataLoader.__init__")
    def note_fabrics(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        for sampler in loaders.samplers_of(self._dataloader):
            if loaders.wrapped_by(sampler) is not None:
                last_from_fabric.setdefault(sampler, 0)

    @patch.wrap(f"{wrapper}.set_epoch")
    def pass_it_on(original: Original, self: Any, epoch: int) -> None:
        original(self, epoch)
        wrapped = loaders.wrapped_by(self)
        if not callable(getattr(wrapped, "set_epoch", None)):
            return
        if self in last_from_fabric:
            if getattr(wrapped, "epoch", None) != last_from_fabric[self]:
                last_from_fabric[self] = object()  # which no epoch equals again
                return
            last_from_fabric[self] = epoch
        if getattr(wrapped, "epoch", 0) != epoch:
            patch.trigger()
        wrapped.set_epoch(epoch)

    return patch
