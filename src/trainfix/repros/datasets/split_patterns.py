"""Load folders whose splits go by the names of files, of folders, and by nothing."""

from __future__ import annotations

from typing import Any

import fsspec

from trainfix.repros.datasets._files import folder_of, load
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer()
LAYOUTS = {
    "names of files": {"train": ["my_train.json", "train-1.json"], "test": ["sub/test.json"]},
    "names of folders": {"train": ["train/a.json", "train/b/c.json"], "test": ["x/test/d.json"]},
    "no splits": {"train": ["contest.json", "sub/restrain.json"]},
}


def declare(name: str, splits: dict[str, list[str]]) -> None:
    @repro.case(name)
    def layout(rank: Rank) -> None:
        found = load(rank, folder_of(rank, *(file for files in splits.values() for file in files)))
        require(found == splits, f"it loaded {found}")


for name, splits in LAYOUTS.items():
    declare(name, splits)


@repro.case("a pattern that fsspec takes", healthy=True)
def valid(rank: Rank) -> Any:
    folder = folder_of(rank, "a-1.json", "sub/b-2.json", "c.json")
    paths = fsspec.filesystem("file").glob(f"{folder}/**/*[-._ 0-9].json")
    found = sorted(path.split("/")[-1] for path in paths)
    require(found == ["a-1.json", "b-2.json"], f"it matched {found}")
    return found
