"""A module with some functions replaced, to put into the globals of one other module."""

from __future__ import annotations

from types import ModuleType
from typing import Any


class Redirected:
    def __init__(self, module: ModuleType, **functions: Any) -> None:
        vars(self).update(functions, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)
