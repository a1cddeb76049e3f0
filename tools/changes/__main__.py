"""List what changed between a library's releases and has no row. See docs/adding-a-row.md."""

from __future__ import annotations

import argparse
import collections
import itertools
import re
import sys
from pathlib import Path

from packaging.version import Version

from tools.changes.difference import DEPTH, between
from tools.evidence.releases import releases_of
from tools.stacks.cache import BuildError
from tools.stacks.declaration import DataError


def files_by_word(folder: Path) -> collections.Counter[str]:
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder")
    files = (file for end in ("py", "sh", "yaml", "yml") for file in folder.rglob(f"*.{end}"))
    texts = (file.read_text("utf-8", "replace") for file in files if file.is_file())
    return collections.Counter(word for text in texts for word in set(re.findall(r"\w+", text)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python dev.py changes", description=__doc__)
    parser.add_argument("library")
    parser.add_argument(
        "releases",
        nargs="*",
        help="two or more; newest first for new code on an old release (default: each series)",
    )
    parser.add_argument("--used-in", type=Path, help="keep what the code in this folder names")
    parser.add_argument("--depth", type=int, default=DEPTH, help="of the modules that are read")
    options = parser.parse_args()
    series = {Version(r).release[:2]: r for r in releases_of(options.library).runnable}
    if len(options.releases) == 1:
        parser.error("give two releases or more")
    uses = options.used_in and files_by_word(options.used_in)
    for old, new in itertools.pairwise(options.releases or series.values()):
        found = between(options.library, old, new, options.depth)
        if options.used_in:
            found = sorted((it for it in found if uses[it.word]), key=lambda it: -uses[it.word])
        print(f"{old} to {new}: {len(found)} with no row")
        for change in found:
            print(f"  {change}" + (f" ({uses[change.word]} files)" if uses else ""))


if __name__ == "__main__":
    try:
        main()
    except (BuildError, DataError) as error:
        print(f"dev.py: {error}", file=sys.stderr)
        sys.exit(2)
