"""Tell from a build's source which side of a release it is on, where its number cannot.

A package of patches says how in its `_edges.py`: `EDGES` maps the name of each module that calls
`releases()` for a `when=` or a `covers_installed()` to the changes behind those bounds.
"""

from __future__ import annotations

import importlib
import re
from typing import Sequence

from trainfix.core import locate
from trainfix.core.fingerprint import definition


class Edge:
    """A change that came with a release: one of `places` exists from then on, and holds `text`.

    places: each a "module" or a "module:Class.method". Give none where the number is enough,
        because every build that carries it has the change, or because either side is right.
    text: a regular expression. Comment lines and blank lines do not count.
    """

    def __init__(self, package: str, release: str, *places: str, text: str = "") -> None:
        self.package, self.release, self.places, self.text = package, release, places, text

    def is_in_source(self) -> bool:
        found = ("\n".join(definition(place)) for place in self.places)
        return any(lines and re.search(self.text, lines) for lines in found)


def declared(module: str) -> Sequence[Edge]:
    """The edges of the gates that this module makes."""
    package, _, name = module.rpartition(".")
    if not package or locate.spec(f"{package}._edges") is None:
        return ()
    edges: Sequence[Edge] = importlib.import_module(f"{package}._edges").EDGES.get(name, ())
    return edges


def are_in_source(edges: Sequence[Edge]) -> bool | None:
    """None for a build that has only some of them, or that ships no source."""
    found = {edge.is_in_source() for edge in edges}
    return found.pop() if len(found) == 1 and locate.source(edges[0].package) else None
