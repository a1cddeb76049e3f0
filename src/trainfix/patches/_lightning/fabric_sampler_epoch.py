from __future__ import annotations

from trainfix.core.declaration import SILENT, Fingerprint, Patch
from trainfix.patches._lightning import Package, fabric_passes, loaders


def declare(package: Package, newest: str) -> Patch:
    iterate = f"{package.fabric}.wrappers:_FabricDataLoader.__iter__"
    patch = Patch(
        package.patch_id("fabric-sampler-epoch"),
        summary="Fabric overwrites a script's `set_epoch`, so a resume repeats the first orders",
        symptoms=[SILENT],
        cause="Its loader sets the sampler's epoch to the number of passes that it has made.",
        fix="Counts on from an epoch that the script has set.",
        affects=package.releases(open_through=newest),
        unpatched="Fabric replaced the epoch that the script gave its sampler with its own count.",
        limits="The script must call `set_epoch` after a resume: Fabric saves no epoch. A "
        "loader whose count of passes the script has set is left alone.",
        fingerprint=Fingerprint(iterate, digests=["908ba75af0cd"]),
    )
    fabric_passes.follow_the_script(patch, iterate, loaders.samplers_of)
    return patch
