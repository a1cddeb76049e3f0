"""Put a fix that has a footing around one collator, also in data workers that are spawned."""

from __future__ import annotations

import functools
from typing import Any, Callable

from trainfix.core.declaration import Original, Patch

Fix = Callable[[Original, Any], Any]


def mend(patch: Patch, collator: Any, fix: Fix) -> None:
    """Send the collator's rows to `fix(collate, examples)`."""
    stock = functools.partial(type(collator).torch_call, collator)
    collator.torch_call = _Mended(patch, fix, vars(collator).get("torch_call", stock))


class _Mended:
    def __init__(self, patch: Patch, fix: Fix, collate: Original) -> None:
        self.patch, self.fix, self.collate = patch, fix, collate

    def __call__(self, examples: Any) -> Any:
        return self.fix(self.collate, examples)

    def __reduce__(self) -> Any:
        """A spawned worker knows neither the selection nor the checkpoint."""
        parts = (self.fix, self.collate) if self.patch.is_on() else (self.collate,)
        return functools.partial, parts
