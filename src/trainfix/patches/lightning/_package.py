"""Lightning is published twice, under two import names. Each fix here is declared for both."""

from __future__ import annotations

import functools
from typing import Callable, NamedTuple

from trainfix.core.declaration import Patch
from trainfix.core.gate import Gate, releases


class Package(NamedTuple):
    library: str
    trainer: str  # the package that holds `Trainer`
    fabric: str
    oldest: str  # the oldest release that was run

    def patch_id(self, bug: str) -> str:
        return f"{self.library}-{bug}".replace("_", "-")

    def releases(self, *, fixed: str | None = None, open_through: str | None = None) -> Gate:
        """For a bug that is as old as the oldest release that was run."""
        return releases(
            self.library,
            since=self.oldest,
            fixed=fixed,
            open_through=open_through,
            untested_since="1.8" if self.library == "lightning" else "0",
        )


# Before 2.1, `import lightning` needs a web framework and a cloud client.
LIGHTNING = Package("lightning", "lightning.pytorch", "lightning.fabric", "2.1")
PYTORCH_LIGHTNING = Package("pytorch_lightning", "pytorch_lightning", "lightning_fabric", "2.0")
PACKAGES = {package.library: package for package in (LIGHTNING, PYTORCH_LIGHTNING)}


def for_each_package(declare: Callable[[Package], Patch]) -> Callable[[str], Patch]:
    return functools.lru_cache(maxsize=None)(lambda library: declare(PACKAGES[library]))
