from __future__ import annotations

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
        fingerprint=Fingerprint(wrapper, digests=["3372070095d2", "757704f35644"]),
    )

    @patch.wrap(f"{wrapper}.set_epoch")
    def pass_it_on(original: Original, self: Any, epoch: int) -> None:
        original(self, epoch)
        wrapped = loaders.wrapped_by(self)
        if callable(getattr(wrapped, "set_epoch", None)):
            if getattr(wrapped, "epoch", 0) != epoch:
                patch.trigger()
            wrapped.set_epoch(epoch)

    return patch
