"""Load a file into a cache on the local disk."""

from __future__ import annotations

from typing import Any

import datasets.filesystems
import fsspec

from trainfix.repros.datasets._files import load_one
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer()


@repro.case("a JSON file")
def local(rank: Rank) -> None:
    found = load_one(rank)
    require(found == {"train": ["a.json"]}, f"it loaded {found}")


@repro.case("another file system", healthy=True)
def remote(rank: Rank) -> Any:
    is_remote = datasets.filesystems.is_remote_filesystem(fsspec.filesystem("memory"))
    require(is_remote, "it was taken for the local one")
    return is_remote
