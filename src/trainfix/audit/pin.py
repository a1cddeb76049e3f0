"""One line of a requirements file, a listing or a lock file."""

from __future__ import annotations

import re
from typing import NamedTuple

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


def package_key(name: str) -> str:
    """The same for a distribution's name, however it is spelt, and for its import name."""
    normal = re.sub(r"[-_.]+", "-", name).lower()
    return _IMPORT_NAMES.get(normal, normal)


def unreadable(where: str, text: str, expected: str) -> InputError:
    shown = text if len(text) <= 60 else text[:60] + "..."
    return InputError(f"{where}: {shown!r} is not {expected}")
