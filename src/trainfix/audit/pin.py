"""What a reader finds in a file: pins, other files to read, and what it cannot resolve."""

from __future__ import annotations

import re
from typing import Iterable, Iterator, NamedTuple, Union

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from trainfix.core.libraries import known_libraries
from trainfix.inputs import InputError

# Distributions that are imported under another name. The rest differ only in case and dashes.
_IMPORT_NAMES = {
    **{
        distribution.lower(): library.name.lower().replace("_", "-")
        for library in known_libraries().values()
        for distribution in library.distributions
    },
    **dict.fromkeys(("pillow", "pillow-simd"), "pil"),
    "huggingface-accelerate": "accelerate",  # in Anaconda's own channel
    "numpy-base": "numpy",
    "tb-nightly": "tensorboard",
}
_EXACT = re.compile(r"===?([^,*]+)")


class Pin(NamedTuple):
    name: str  # as written
    specifier: str  # such as "==1.2" or ">=1,<2"; "" for any version
    where: str  # the file, and the line if it has lines
    marker: str = ""
    constraint: bool = False  # from -c: it limits the package without installing it
    source: str = ""  # a URL or a folder, whose code need not be that of a release
    extras: tuple[str, ...] = ()
    group: str = ""  # an extra, a dependency group or the like: it may be installed or not
    absent: bool = False  # the file says that the package is not installed

    @property
    def package(self) -> str:
        return package_key(self.name)

    @property
    def version(self) -> str | None:
        """The one version that it allows, if it is exact."""
        exact = filter(None, map(_EXACT.fullmatch, self.specifier.split(",")))
        return next((match.group(1) for match in exact), None)

    def allowed(self) -> SpecifierSet:
        try:
            return SpecifierSet(self.specifier)
        except InvalidSpecifier:
            raise InputError(f"{self.where}: {self.specifier!r} is not a version range") from None

    def __str__(self) -> str:
        text = self.name + self.specifier
        text += f" from {self.source}" if self.source else ""
        text += f"; {self.marker}" if self.marker else ""
        return f"-c {text}" if self.constraint else text


class Include(NamedTuple):
    path: str
    constraint: bool
    where: str
    group: str = ""


class Gap(NamedTuple):
    """Something that may install a library, and that was not audited."""

    name: str
    where: str
    reason: str


Item = Union[Pin, Include, Gap]


def in_group(items: Iterable[Item], group: str) -> Iterator[Item]:
    for item in items:
        yield item if isinstance(item, Gap) else item._replace(group=group + item.group)


def package_key(name: str) -> str:
    """The same for a distribution's name, however it is spelt, and for its import name."""
    normal = re.sub(r"[-_.]+", "-", name).lower()
    return _IMPORT_NAMES.get(normal, normal)


def unreadable(where: str, text: str, expected: str) -> InputError:
    return InputError(f"{where}: {shortened(text)!r} is not {expected}")


def shortened(text: str) -> str:
    """For a message, so without the password or the query of a URL."""
    text = re.sub(r"(?<=://)[^/\s]*@|(?<=\w)\?\S+", "", text[:1000])
    return text if len(text) <= 60 else text[:60] + "..."
