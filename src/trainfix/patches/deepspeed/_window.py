"""Follow a ZeRO optimizer from one step to the next, for a patch that keeps gradients for it.

Upstream loses these gradients, so nothing there tells the patch when the loop throws them away,
reads them or replaces them. Nor is it known, before the step, that keeping them changes anything.
"""

from __future__ import annotations

import contextlib
import weakref
from types import ModuleType
from typing import Any, Callable, Generic, Iterable, Iterator, TypeVar

from trainfix.core import sites
from trainfix.core.declaration import Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.core.errors import warn
from trainfix.core.hooks import Wrap
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed._targets import ENGINE
from trainfix.patches.deepspeed._zero import at_boundary, trained_groups

FRAGMENTS = "deepspeed.utils.tensor_fragment"
SETS_GRADIENTS = releases(
    "deepspeed", since=Edge("0.15.3", "deepspeed.utils.tensor_fragment:safe_set_full_grad")
)
DISCARDS = (
    "It sees a batch thrown away by `zero_grad()` on the engine, either optimizer or the whole "
    "model: not on a part of the model, inside `torch.compile`, or by `weight.grad = None`. To "
    "drop a micro-batch, call it in the place of `engine.step()`: elsewhere, in a loop that calls "
    "it routinely, it is ignored as ZeRO ignores it, unless the sum is not finite."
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
        self.in_deepspeed = False  # whose own calls of zero_grad() discard nothing
        self.passes = self.passes_ever = 0  # that have ended: in this step, and at all
        self.awaits_step = False  # after the last pass, the loop is due to call `engine.step()`
        self.clears_by_habit = False
        # What the loop has called since the last pass.
        self.cleared = self.cleared_instead = self.stepped = self.reloaded = False

    def has_begun(self, optimizer: Any) -> bool:
        raise NotImplementedError

    def discard(self, optimizer: Any, everything: bool) -> None:
        """Drop this step's gradients: `everything`, or only those that upstream would lose."""
        raise NotImplementedError

    def rescued(self, optimizer: Any) -> Iterable[Any]:
        """The sums between micro-batches that upstream would have lost."""
        return ()

    def correct(self, patch: Patch, fault: str, param: Any = None) -> None:
        """`patch` triggers if this gradient is read or stepped with."""
        self.corrections[fault, id(param)] = patch

    def retract(self, fault: str, param: Any = None) -> None:
        self.corrections.pop((fault, id(param)), None)

    def note_clearing(self) -> None:
        """Tell a loop that throws a batch away from one that calls `zero_grad()` by habit.

        ZeRO ignores the call, so many loops make it between micro-batches and still accumulate.
        It is surely meant where it comes in the place of `engine.step()`. It is a habit in a loop
        that makes it with nothing to clear, or from its very first micro-batch on.
        """
        self.in_pass = False  # after an exception
        if self.passes and self.awaits_step and not self.stepped:
            self.cleared_instead = True
        elif not self.passes or self.passes_ever == 1:
            self.clears_by_habit = True
        self.cleared = bool(self.passes)

    def begin_pass(self, optimizer: Any) -> None:
        """Act on what the loop did since the last pass."""
        self.in_pass, self.settled = True, False
        if self.blind or not self.passes:
            return
        if self.cleared_instead or self.reloaded or (self.cleared and self._is_meant(optimizer)):
            self.discard(optimizer, everything=self.cleared_instead and not self.stepped)

    def _is_meant(self, optimizer: Any) -> bool:
        import torch

        if not self.clears_by_habit:
            return True
        if optimizer.dtype == torch.float16:  # the step must see an overflow, and is then skipped
            return False
        sums = [gradient.sum(dtype=torch.float32) for gradient in self.rescued(optimizer)]
        return bool(sums) and not torch.stack(sums).isfinite().all()

    def end_pass(self, last: bool) -> None:
        self.passes, self.passes_ever = self.passes + 1, self.passes_ever + 1
        self.awaits_step = last
        self.in_pass = self.cleared = self.cleared_instead = self.stepped = self.reloaded = False

    def end_step(self) -> None:
        self.passes = 0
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
        self._inner_hook = Wrap(":zero_grad", None, False, self._clear_inner_optimizer, patch.id)
        self._inner_undos = contextlib.ExitStack()
        wrap_method("independent_gradient_partition_epilogue")(self._finish_pass)
        wrap_method("step")(self._step)
        wrap_method("zero_grad")(self._clear_optimizer)
        patch.wrap(f"{ENGINE}.zero_grad")(self._clear_engine)
        patch.wrap("torch.nn.modules.module:Module.zero_grad")(self._clear_module)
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
            self._watch_inner_optimizer(optimizer)
            if window.blind:
                warn(f"{self._patch.id} came too late for this optimizer step, and leaves it alone")
        if not window.in_pass:
            window.begin_pass(optimizer)
        return None if window.blind else window

    def _watch_inner_optimizer(self, optimizer: Any) -> None:
        """Its class is not known beforehand, and the fused ones have a zero_grad of their own."""
        kinds = type(optimizer.optimizer).__mro__
        owner = next((kind for kind in kinds if "zero_grad" in vars(kind)), None)
        if owner is not None:
            self._inner_undos.callback(sites.add_layer(owner, "zero_grad", self._inner_hook))

    def _finish_pass(self, original: Original, optimizer: Any) -> None:
        self.in_pass(optimizer)
        window = self._windows[optimizer]
        with override_attributes(window, in_deepspeed=True):
            original(optimizer)
        window.end_pass(last=at_boundary(optimizer))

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
            is_news = window.passes or not window.clears_by_habit
            if is_news and not window.in_deepspeed and concerns(optimizer):
                window.note_clearing()

    def _meet_engine(self, original: Original, engine: Any, *args: Any, **kw: Any) -> Any:
        result = original(engine, *args, **kw)
        for window in self._of_engine(engine):
            window.engine = weakref.ref(engine)
            window.awaits_step = window.awaits_step or _counts_micro_batches(engine)
        return result

    def _step_engine(self, original: Original, engine: Any, *args: Any, **kw: Any) -> Any:
        for window in self._of_engine(engine):
            window.stepped = True
            with override_attributes(window, in_deepspeed=True):
                return original(engine, *args, **kw)
        return original(engine, *args, **kw)

    def _reload(self, original: Original, engine: Any, *args: Any, **kw: Any) -> Any:
        result = original(engine, *args, **kw)
        for window in self._of_engine(engine):
            window.reloaded = True
        return result

    def _of_engine(self, engine: Any) -> list[_Kind]:
        return [
            window for optimizer, window in self._windows.items() if optimizer is engine.optimizer
        ]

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
            else:
                self._watch_inner_optimizer(optimizer)
        with self._inner_undos:
            yield
        for optimizer, window in self._windows.items():
            window.position_at_revert = _position(optimizer, window.engine())


def _counts_micro_batches(engine: Any) -> bool:
    """Then it needs `engine.step()` after each. Otherwise the loop marks or steps the last one."""
    managed = getattr(engine, "managed_gradient_accumulation", lambda: True)
    return getattr(engine, "_is_gradient_accumulation_boundary", None) is None and bool(managed())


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
