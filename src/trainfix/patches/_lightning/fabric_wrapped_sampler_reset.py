from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches._lightning import Package, fabric_passes, loaders


def declare(package: Package, newest: str) -> Patch:
    iterate = f"{package.fabric}.wrappers:_FabricDataLoader.__iter__"
    patch = Patch(
        package.patch_id("fabric-wrapped-sampler-reset"),
        summary="On several devices, Fabric overwrites the epoch of a script's own sampler",
        symptoms=[SILENT],
        cause="`DistributedSamplerWrapper` passes on Fabric's count of the loader's passes.",
        fix="Counts on from an epoch that the script has set.",
        affects=releases(package.library, since="2.6.1", open_through=newest),
        unpatched="Fabric replaced the epoch of the script's own sampler with its count of passes, "
        "so a resumed run repeated the first epochs' samples.",
        limits="The sampler must keep that number as `epoch`.",
        fingerprint=Fingerprint(
            iterate,
            f"{package.fabric}.utilities.distributed:DistributedSamplerWrapper.set_epoch",
            digests=["a49f327b94a6"],
        ),
    )
    fabric_passes.follow_the_script(patch, iterate, _wrapped_samplers)
    return patch


def _wrapped_samplers(loader: Any) -> list[Any]:
    wrapped = map(loaders.wrapped_by, loaders.samplers_of(loader))
    return [one for one in wrapped if callable(getattr(one, "set_epoch", None))]
