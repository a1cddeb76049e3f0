"""Tell from a build's source which side of a release it is on, where its number cannot."""

from __future__ import annotations

import re

from trainfix.core import locate
from trainfix.core.fingerprint import definition


class Edge(str):
    """A release, as a bound of `releases()`, with the change that it brought to the source.

    places: each a "module" or a "module:Class.method". From this release on, one of them exists
        and holds `text`. Give none where the number is enough, because every build that carries
        it has the change, or because either side is right.
    text: a regular expression. Comment lines and blank lines do not count.
    """

    changes: tuple[tuple[tuple[str, ...], str], ...]

    def __new__(cls, release: str, *places: str, text: str = "") -> Edge:
        edge = super().__new__(cls, release)
        edge.changes = ((places, text),) if places else ()
        return edge

    def __and__(self, other: Edge) -> Edge:
        """For a release that brought two changes."""
        both = Edge(self)
        both.changes = self.changes + other.changes
        return both

    def is_in_source(self, package: str) -> bool | None:
        """None for a build that has only some of the changes, or that ships no source."""
        found = {_exists(places, text) for places, text in self.changes}
        return found.pop() if len(found) == 1 and locate.source(package) else None


def _exists(places: tuple[str, ...], text: str) -> bool:
    sources = ("\n".join(definition(place)) for place in places)
    return any(source and re.search(text, source) for source in sources)
