"""A library's releases, and where each runs: `evidence/<library>/releases.toml`."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

from packaging.version import InvalidVersion, Version

from tools.stacks.declaration import EVIDENCE, DataError, read_toml
from tools.stacks.environment import Environment
from trainfix.core.libraries import known_libraries


@dataclass(frozen=True)
class Releases:
    library: str
    releases: dict[str, list[str]]  # by the environment that they are laid over
    about: str = ""  # what most of its patches concern, for the README
    sample_every: int = 1
    not_run: list[str] = field(default_factory=list)  # published between those, with no stack

    @functools.cached_property
    def runnable(self) -> list[str]:
        return sorted(
            (release for group in self.releases.values() for release in group), key=Version
        )

    @property
    def published(self) -> list[str]:
        return sorted([*self.runnable, *self.not_run], key=Version)

    @property
    def samples(self) -> list[str]:
        """Counted from the oldest, so that a new release moves none."""
        return [*self.runnable[:: self.sample_every], self.runnable[-1]]

    def environment(self, release: str, *adding: str) -> Environment:
        """A release that is not listed runs where the one before it does."""
        try:
            before = [listed for listed in self.runnable if Version(listed) <= Version(release)]
        except InvalidVersion:
            raise DataError(f"{release!r} is not a release number") from None
        like = (before or self.runnable[:1])[-1]
        base = next(where for where, group in self.releases.items() if like in group)
        return Environment.parse(base).adding(*adding, f"{distribution(self.library)}=={release}")


@functools.cache
def releases_of(library: str) -> Releases:
    if library not in known_libraries():
        raise DataError(f"{library!r} is none of the libraries: {', '.join(known_libraries())}")
    return read_toml(EVIDENCE / library / "releases.toml", functools.partial(Releases, library))


def distribution(package: str) -> str:
    """The name under which an import name is installed."""
    library = known_libraries().get(package)
    return library.distributions[0] if library else package
