"""The kinds of change that a patch can make. Installing one gives back its undo."""

from __future__ import annotations

import contextlib
from types import ModuleType
from typing import Any, Callable, ContextManager, Sequence

from trainfix.core.errors import TrainfixError
from trainfix.core.gate import Gate

Undo = Callable[[], None]


def nothing_to_undo() -> None:
    pass


class Hook:
    def __init__(self, target: str, when: Gate | None, optional: bool) -> None:
        self.target, self.when, self.optional = target, when, optional
        self.module, _, self.path = target.partition(":")

    def fits_versions(self) -> bool:
        return self.when is None or self.when.covers_installed()

    def install(self, module: ModuleType) -> Undo:
        """Called again after each reload of the module, so what is in place is left so."""
        raise NotImplementedError

    def _owner_and_name(self, module: ModuleType) -> tuple[Any, str]:
        *parents, name = self.path.split(".")
        owner: Any = module
        for parent in parents:
            if not hasattr(owner, parent):
                raise TrainfixError(f"{self.target} does not exist")
            owner = getattr(owner, parent)
        return owner, name


class Wrap(Hook):
    def __init__(
        self,
        target: str,
        when: Gate | None,
        optional: bool,
        fix: Callable[..., Any],
        patch_id: str,
        outside: Sequence[str] = (),
        inside: Sequence[str] = (),
    ) -> None:
        super().__init__(target, when, optional)
        if isinstance(outside, str) or isinstance(inside, str):
            raise TypeError(f"{patch_id}: `outside` and `inside` are lists of patch ids")
        self.fix, self.patch_id, self.outside, self.inside = fix, patch_id, outside, inside

    def install(self, module: ModuleType) -> Undo:
        from trainfix.core import sites

        owner, name = self._owner_and_name(module)
        if not hasattr(owner, name):
            raise TrainfixError(f"{self.target} does not exist")
        return sites.add_layer(owner, name, self)


class Add(Hook):
    def __init__(self, target: str, when: Gate | None, optional: bool, value: object) -> None:
        super().__init__(target, when, optional)
        self.value = value

    def install(self, module: ModuleType) -> Undo:
        owner, name = self._owner_and_name(module)
        if hasattr(owner, name):
            return nothing_to_undo
        setattr(owner, name, self.value)

        def undo() -> None:
            if name in vars(owner) and vars(owner)[name] is self.value:
                delattr(owner, name)

        return undo


class OnInstall(Hook):
    def __init__(
        self,
        module: str,
        when: Gate | None,
        optional: bool,
        steps: Callable[[ModuleType], ContextManager[None]],
    ) -> None:
        super().__init__(module, when, optional)
        self.steps = steps
        self._entered = contextlib.ExitStack()

    def install(self, module: ModuleType) -> Undo:
        self._entered.close()  # after a reload, start over
        self._entered.enter_context(self.steps(module))
        return self._entered.close


class AroundImport(Hook):
    def __init__(
        self,
        module: str,
        when: Gate | None,
        optional: bool,
        steps: Callable[[], ContextManager[None]],
    ) -> None:
        super().__init__(module, when, optional)
        self.steps = steps

    def install(self, module: ModuleType) -> Undo:
        return nothing_to_undo  # its work was done while the body ran
