from __future__ import annotations

from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases

patch = Patch(
    "datasets-local-file-system",
    summary="`load_dataset` takes its own cache for a remote one, beside a newer fsspec",
    symptoms=[CRASH],
    cause="fsspec 2023.10 gave the local file system a second name, and datasets compares the "
    "pair of names with the first.",
    fix="Takes a file system for local if `file` is among its names.",
    affects=releases("datasets", fixed="2.14.6") & releases("fsspec", since="2023.10"),
    meets=common("any load_dataset"),
    default_since="0.7.0",
    fingerprint=Fingerprint("datasets.filesystems:is_remote_filesystem", digests=["88d05bc9f666"]),
    errors=["Loading a dataset cached in a LocalFileSystem is not supported"],
)


@patch.wrap("datasets.filesystems:is_remote_filesystem")
def know_both_names(original: Original, fs: Any) -> Any:
    names = getattr(fs, "protocol", None)
    if isinstance(names, tuple) and "file" in names:
        patch.trigger()
        return False
    return original(fs)
