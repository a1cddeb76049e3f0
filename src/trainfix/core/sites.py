"""One wrapper for each patched callable, holding the fixes stacked on it.

The wrapper is a plain function. torch.compile runs past a wrapt.FunctionWrapper to the
unpatched code, and pickle refuses one.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, Callable, Dict, Iterator, Sequence

import wrapt

from trainfix.core import aliases
from trainfix.core.errors import TrainfixError
from trainfix.core.signature import require_fit

if TYPE_CHECKING:
    from typing import Protocol

    class Layer(Protocol):
        """One patch's fix on a target."""

        target: str
        patch_id: str
        fix: Callable[..., Any]
        outside: Sequence[str]
        inside: Sequence[str]


_MOST_FOREIGN_WRAPPERS = 100
_sites: dict[int, _Site] = {}  # by the wrapper's id: functools.wraps would copy a marker


def add_layer(owner: Any, name: str, layer: Layer) -> Callable[[], None]:
    """Return what removes it again."""
    aliases.settle(vars(owner).get(name))
    stored = wrapt.resolve_path(owner, name)[2]
    site = _site_under(stored, owner)
    if site is not None and layer in site.layers:
        return lambda: None
    require_fit(layer.fix, _function_of(stored), layer.target)
    layers = innermost_first([*site.layers, layer] if site else [layer])
    site = site or _Site(owner, name, stored)
    site.set_layers(layers)
    return functools.partial(site.remove, layer)


def innermost_first(layers: list[Layer]) -> list[Layer]:
    """As stated, and otherwise by id: every rank stacks them alike, whatever order they came in."""
    pairs = {(inner, layer.patch_id) for layer in layers for inner in layer.outside}
    pairs |= {(layer.patch_id, outer) for layer in layers for outer in layer.inside}
    left, placed = {layer.patch_id for layer in layers}, []
    while left:
        free = left - {outer for inner, outer in pairs if inner in left}
        if not free:
            stated = sorted(f"{b} outside {a}" for a, b in pairs if {a, b} <= left)
            raise TrainfixError(
                f"the order on {layers[-1].target} has a cycle: {', '.join(stated)}"
            )
        placed.append(min(free))
        left.remove(min(free))
    return sorted(layers, key=lambda layer: placed.index(layer.patch_id))


class _Site:
    def __init__(self, owner: Any, name: str, stored: Any) -> None:
        self.owner, self.name, self.stored = owner, name, stored
        self.inherited = name not in vars(owner)
        self.original = _function_of(stored)
        self.layers: list[Layer] = []
        self.call: Callable[..., Any] = self.original
        wrapper = _wrapper_of(self)
        if not isinstance(self.original, FunctionType):  # pickle must find it under its name
            in_module = isinstance(owner, ModuleType)
            wrapper.__module__ = owner.__name__ if in_module else owner.__module__
            wrapper.__qualname__ = name if in_module else f"{owner.__qualname__}.{name}"
        self.wrapper = wrapper
        self.installed: Any = wrapper if stored is self.original else type(stored)(wrapper)
        wrapt.apply_patch(owner, name, self.installed)
        _sites[id(wrapper)] = self
        if isinstance(owner, ModuleType):
            aliases.rebind(self.original, wrapper)

    def set_layers(self, layers: list[Layer]) -> None:
        self.layers = layers
        call = self.original
        # A fix that several patches share is their common mechanism, and runs once.
        for fix in dict.fromkeys(layer.fix for layer in layers):
            call = functools.partial(fix, call)
        self.call = call

    def remove(self, layer: Layer) -> None:
        self.set_layers(innermost_first([other for other in self.layers if other is not layer]))
        if self.layers:
            return
        # Under another library's wrapper ours stays, and only passes calls through.
        if vars(self.owner).get(self.name) is self.installed:
            del _sites[id(self.wrapper)]
            if self.inherited:
                delattr(self.owner, self.name)
            else:
                wrapt.apply_patch(self.owner, self.name, self.stored)
        if isinstance(self.owner, ModuleType):
            aliases.rebind(self.wrapper, self.original)


def _wrapper_of(site: _Site) -> Any:
    """It answers `inspect` as the original does, also where that does not follow `__wrapped__`."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return site.call(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        return (yield from site.call(*args, **kwargs))

    original = site.original
    chosen: Any = generator if inspect.isgeneratorfunction(original) else wrapper
    functools.update_wrapper(chosen, original)
    if isinstance(original, FunctionType):
        chosen.__defaults__, chosen.__kwdefaults__ = original.__defaults__, original.__kwdefaults__
    with contextlib.suppress(TypeError, ValueError):  # compiled code may have none
        chosen.__dict__ = _Attributes(vars(chosen), __signature__=inspect.signature(original))
    return chosen


class _Attributes(Dict[str, Any]):
    """Keeps `__signature__` from `functools.wraps`: a bound method's copy would gain a `self`."""

    def __iter__(self) -> Iterator[str]:
        return (name for name in super().__iter__() if name != "__signature__")

    def keys(self) -> Any:
        return list(self)


def _function_of(stored: Any) -> Callable[..., Any]:
    function: Callable[..., Any] = (
        stored.__func__ if type(stored) in (staticmethod, classmethod) else stored
    )
    return function


def _site_under(stored: Any, owner: Any) -> _Site | None:
    """The site that calls of `stored` already reach, even through other wrappers."""
    function: Any = _function_of(stored)
    for _ in range(_MOST_FOREIGN_WRAPPERS):
        site = _sites.get(id(function))
        if site is not None:
            if site.owner is owner and site.layers:
                return site
            both_modules = isinstance(site.owner, ModuleType) and isinstance(owner, ModuleType)
            return site if both_modules and site.layers else None
        function = getattr(function, "__wrapped__", None)
    return None
