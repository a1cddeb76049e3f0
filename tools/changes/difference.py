"""Compare two releases' interfaces, and leave out what the tables have a row for."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Iterable, Iterator, Mapping, NamedTuple, Optional, Sequence

from tools.evidence.code import INDEX
from tools.evidence.releases import releases_of
from tools.stacks import cache
from tools.stacks.environment import Environment

GRIFFE = Environment("tools", ("griffelib==2.5.0",))
DEPTH = 3  # `transformers.integrations.deepspeed`, and not each model's own modules
Interface = Mapping[str, Optional[Sequence[str]]]
_FOLDER = "import importlib.util, sys; print(importlib.util.find_spec(sys.argv[1]).origin)"


class Change(NamedTuple):
    place: str  # "module" or "module:Class.name"
    word: str  # what a program that meets it has typed
    what: str

    def __str__(self) -> str:
        return f"{self.place} {self.what}"


def between(library: str, old: str, new: str, depth: int = DEPTH) -> list[Change]:
    """What stops code for `old` on `new`. With the two exchanged, it is the other direction."""
    rows = [row for patch in INDEX.loadable() for row in getattr(patch, "rows", ())]
    found = changes(*(interface_of(library, release, depth) for release in (old, new)))
    return list(without_rows(found, [(row.key, row.targets) for row in rows]))


def changes(old: Interface, new: Interface) -> Iterator[Change]:
    homes = {place.partition(":")[2]: place for place in new if ":" in place}
    for place, before in old.items():
        word, after = _words(place)[-1], new.get(place)
        if place not in new:
            module, _, path = place.partition(":")
            owner = f"{module}:{path.rpartition('.')[0]}" if "." in path else path and module
            if not owner or owner in new:  # else its owner's line says it all
                moved = f", and {homes[path]} has that name" if path in homes else ""
                yield Change(place, word, f"is gone{moved}")
        elif before is not None and after is not None:
            is_open = any(name.startswith("**") for name in after)
            for name in before:
                if name not in after and not name.startswith("*") and not is_open:
                    yield Change(place, name, f"lost `{name}`")
            gained = [name for name in after if name not in before and not name.startswith("*")]
            if gained and before[:1] == ["self"] and word != "__init__":
                yield Change(place, word, f"gained `{'`, `'.join(gained)}`, which overrides lack")


def without_rows(
    found: Iterable[Change], rows: Sequence[tuple[str, Sequence[str]]]
) -> Iterator[Change]:
    """rows: each one's key and targets."""
    known = [set(_words(" ".join([key, *targets]))) for key, targets in rows]
    for change in found:
        needed = {change.word, *_words(change.place)[-2:]}
        if not any(needed <= words for words in known):
            yield change


def interface_of(library: str, release: str, depth: int) -> Interface:
    def read(folder: Path) -> None:
        origin = _output(releases_of(library).environment(release), "-c", _FOLDER, library)
        package = Path(origin.strip()).parent
        text = _output(GRIFFE, "-m", "tools.changes.interface", package, depth)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "interface.json").write_text(text, encoding="utf-8")

    recipe = Path(__file__).with_name("interface.py").read_text(encoding="utf-8")
    folder = cache.ensure(f"interfaces/{library}-{release}-{depth}", recipe, read)
    return dict(json.loads((folder / "interface.json").read_text(encoding="utf-8")))


def _output(where: Environment, *arguments: object) -> str:
    done = where.run(*arguments)
    if done.returncode:
        raise cache.BuildError(f"on {where}:\n{done.stderr[-1000:]}")
    return done.stdout


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text)
