"""Follow a ZeRO optimizer from one step to the next, for a patch that keeps gradients for it.

Upstream loses these gradients, so nothing there tells the patch when the loop throws them away,
reads them or replaces them. Nor is it known, before the step, that keeping them changes anything.
"""

from __future__ import annotations

import weakref
from types import ModuleType
from typing import Any, Callable, Generic, Iterator, TypeVar

from trainfix.core.declaration import Original, Patch, releases
from trainfix.core.errors import warn
from trainfix.patches.deepspeed._targets import ENGINE
from trainfix.patches.deepspeed._zero import trained_groups

FRAGMENTS = "deepspeed.utils.tensor_fragment"
SETS_GRADIENTS = releases("deepspeed", since="0.15.3")
DISCARDS = (
    "A `zero_grad()` is seen on the engine, either optimizer or the whole model, but not on a "
    "part of the model or on a model inside `torch.compile`, nor is `weight.grad = None`."
)


class Window:
    """What a patch knows of the step under way. It must not refer to the optimizer."""

    def __init__(self, optimizer: Any) -> None:
        self.blind = self.has_begun(optimizer)  # the patch missed the start of this step
        self.settled = False  # nothing has changed since the step's gradients were completed
        self.set_by_hand: set[int] = set()  # parameters, by id()
        self.corrections: dict[tuple[str, int], Patch] = {}
        self.engine: Callable[[], Any] = lambda: None
        self.position_at_revert: object = None
        self.in_pass = False
        # What the loop has called since the last backward pass.
        self.cleared = self.stepped = self.on_purpose = self.reloaded = False
        self.always_clears = True

    def has_begun(self, optimizer: Any) -> bool:
        raise NotImplementedError

    def discard(self, optimizer: Any, everything: bool) -> None:
        """Drop this step's gradients: `everything`, or only those that upstream would lose."""
        raise NotImplementedError

    def correct(self, patch: Patch, fault: str, param: Any = None) -> None:
        """`patch` triggers if this gradient is read or stepped with."""
        self.corrections[fault, id(param)] = patch

    def retract(self, fault: str, param: Any = None) -> None:
        self.corrections.pop((fault, id(param)), None)

    def note_clearing(self) -> None:
        self.cleared, self.in_pass = True, False
        self.on_purpose = self.on_purpose or not self.stepped

    def begin_pass(self, optimizer: Any) -> None:
        """Act on what the loop did since the last pass.

        Many loops call `zero_grad()` after every `engine.step()`, and accumulate all the same
        because ZeRO ignores it. That habit discards nothing.
        """
        self.in_pass, self.settled = True, False
        meant = self.on_purpose or (self.cleared and not self.always_clears)
        if (meant or self.reloaded) and not self.blind:
            self.discard(optimizer, everything=self.cleared and not self.stepped)
        self.always_clears = self.always_clears and (self.cleared or not self.stepped)

    def end_pass(self) -> None:
        self.in_pass = self.cleared = self.stepped = self.on_purpose = self.reloaded = False

    def end_step(self) -> None:
        self.blind = self.settled = self.in_pass = False
        self.set_by_hand.clear()
        self.corrections.clear()


_Kind = TypeVar("_Kind", bound=Window)


class Windows(Generic[_Kind]):
    """One window of a kind for each optimizer, kept up to date by hooks of the patch."""

    def __init__(self, kind: type[_Kind]) -> None:
        self._kind = kind
        self._windows: weakref.WeakKeyDictionary[Any, _Kind] = weakref.WeakKeyDictionary()

    def follow(self, patch: Patch, wrap_method: Callable[[str], Callable[[Any], object]]) -> None:
        """`wrap_method(name)` is `patch.wrap` for a method of the optimizer."""
        self._patch = patch
        wrap_method("independent_gradient_partition_epilogue")(self._finish_pass)
        wrap_method("step")(self._step)
        wrap_method("zero_grad")(self._clear_optimizer)
        patch.wrap(f"{ENGINE}.zero_grad")(self._clear_engine)
        patch.wrap("torch.nn.modules.module:Module.zero_grad")(self._clear_module)
        patch.wrap("torch.optim.optimizer:Optimizer.zero_grad")(self._clear_inner_optimizer)
        patch.wrap(f"{ENGINE}.allreduce_gradients")(self._meet_engine)
        patch.wrap(f"{ENGINE}.step")(self._step_engine)
        patch.wrap(f"{ENGINE}.load_checkpoint")(self._reload)
        for part in ("full", "local"):
            patch.wrap(f"{FRAGMENTS}:safe_get_{part}_grad", when=SETS_GRADIENTS)(self._read)
            patch.wrap(f"{FRAGMENTS}:safe_set_{part}_grad", when=SETS_GRADIENTS)(self._replace)
        patch.setup(ENGINE.partition(":")[0])(self._outlast_a_revert)

    def get(self, optimizer: Any) -> _Kind | None:
        """None where the patch must leave this step alone."""
        window = self._windows.get(optimizer)
        return None if window is None or window.blind else window

    def in_pass(self, optimizer: Any) -> _Kind | None:
        """The same, from inside a backward pass."""
        window = self._windows.get(optimizer)
        if window is None:
            window = self._windows[optimizer] = self._kind(optimizer)
            if window.blind:
                warn(f"{self._patch.id} came too late for this optimizer step, and leaves it alone")
        if not window.in_pass:
            window.begin_pass(optimizer)
        return None if window.blind else window

    def _finish_pass(self, original: Original, optimizer: Any) -> None:
        self.in_pass(optimizer)
        original(optimizer)
        self._windows[optimizer].end_pass()  # which also forgets DeepSpeed's own zero_grad()

    def _step(self, original: Original, optimizer: Any, *args: Any, **kw: Any) -> Any:
        result = original(optimizer, *args, **kw)
        window = self._windows.get(optimizer)
        if window is not None:
            if not optimizer.overflow:
                for patch in window.corrections.values():
                    patch.trigger()
            window.end_step()
        return result

    def _clear_optimizer(self, original: Original, zero: Any, *args: Any, **kw: Any) -> Any:
        self._note_clearing(lambda optimizer: optimizer is zero)
        return original(zero, *args, **kw)

    def _clear_engine(self, original: Original, engine: Any, *args: Any, **kw: Any) -> Any:
        self._note_clearing(lambda optimizer: optimizer is engine.optimizer)
        return original(engine, *args, **kw)

    def _clear_module(self, original: Original, module: Any, *args: Any, **kw: Any) -> Any:
        if not _is_compiling():  # any model may call this, and a whole graph cannot hold the search
            self._note_clearing(lambda optimizer: _holds_all_weights(module, optimizer))
        return original(module, *args, **kw)

    def _clear_inner_optimizer(self, original: Original, inner: Any, *args: Any, **kw: Any) -> Any:
        self._note_clearing(lambda optimizer: optimizer.optimizer is inner)
        return original(inner, *args, **kw)

    def _note_clearing(self, concerns: Callable[[Any], bool]) -> None:
        for optimizer, window in list(self._windows.items()):
            if not window.cleared and concerns(optimizer):
                window.note_clearing()

    def _meet_engine(self, original: Original, engine: Any, *args: Any, **kw: Any) -> Any:
        result = original(engine, *args, **kw)
        for window in self._of_engine(engine):
            window.engine = weakref.ref(engine)
        return result

    def _step_engine(self, original: Original, engine: Any, *args: Any, **kw: Any) -> Any:
        for window in self._of_engine(engine):
            window.stepped = True
        return original(engine, *args, **kw)

    def _reload(self, original: Original, engine: Any, *args: Any, **kw: Any) -> Any:
        result = original(engine, *args, **kw)
        for window in self._of_engine(engine):
            window.reloaded = True
        return result

    def _of_engine(self, engine: Any) -> list[_Kind]:
        return [window for one, window in self._windows.items() if one is engine.optimizer]

    def _read(self, original: Original, param: Any) -> Any:
        for window in self._windows.values():
            for (_, concerned), patch in window.corrections.items():
                if concerned in (id(param), id(None)):
                    patch.trigger()
        return original(param)

    def _replace(self, original: Original, param: Any, value: Any) -> Any:
        result = original(param, value)
        for window in self._windows.values():
            window.set_by_hand.add(id(param))
            for fault in {fault for fault, _ in window.corrections}:
                window.retract(fault, param)
        return result

    def _outlast_a_revert(self, _: ModuleType) -> Iterator[None]:
        """A window still holds when the patch comes back, unless training went on without it."""
        for optimizer, window in list(self._windows.items()):
            if window.position_at_revert != _position(optimizer, window.engine()):
                del self._windows[optimizer]
        yield
        for optimizer, window in self._windows.items():
            window.position_at_revert = _position(optimizer, window.engine())


def _position(optimizer: Any, engine: Any) -> object:
    return optimizer.micro_step_id, engine and (engine.micro_steps, engine.global_steps)


def _is_compiling() -> bool:
    import torch

    if hasattr(torch, "compiler") and hasattr(torch.compiler, "is_compiling"):
        return bool(torch.compiler.is_compiling())
    return hasattr(torch._utils, "is_compiling") and bool(torch._utils.is_compiling())


def _holds_all_weights(module: Any, optimizer: Any) -> bool:
    held = set(map(id, module.parameters()))
    return all(id(param) in held for group in trained_groups(optimizer) for param in group)
