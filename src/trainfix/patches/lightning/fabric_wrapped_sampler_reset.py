from __future__ import annotations

from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.lightning import _fabric_passes, _loaders
from trainfix.patches.lightning._library import NEWEST
from trainfix.patches.lightning._package import Package, for_each_package


@for_each_package
def declare(package: Package) -> Patch:
    iterate = f"{package.fabric}.wrappers:_FabricDataLoader.__iter__"
    patch = Patch(
        package.patch_id("fabric-wrapped-sampler-reset"),
        summary="On several devices, Fabric overwrites the epoch of a script's own sampler",
        symptoms=[SILENT],
        cause="`DistributedSamplerWrapper` passes on Fabric's count of the loader's passes.",
        fix="Counts on from an epoch that the script has set.",
        affects=releases(package.library, since="2.6.1", open_through=NEWEST),
        meets=rare("Fabric, your own sampler"),
        default_since="0.6.0",
        unpatched="Fabric replaced the epoch of the script's own sampler with its count of passes, "
        "so a resumed run repeated the first epochs' samples.",
        limits="The sampler must keep that number as `epoch`. Fabric's checkpoints hold no "
        "footing: a run begun without this patch takes the script's epochs from its next resume.",
        fingerprint=Fingerprint(
            iterate,
            f"{package.fabric}.utilities.distributed:DistributedSamplerWrapper.set_epoch",
            digests=["a49f327b94a6"],
        ),
    )
    _fabric_passes.follow_the_script(patch, iterate, _wrapped_samplers)
    return patch


def _wrapped_samplers(loader: Any) -> list[Any]:
    wrapped = map(_loaders.wrapped_by, _loaders.samplers_of(loader))
    return [sampler for sampler in wrapped if callable(getattr(sampler, "set_epoch", None))]
