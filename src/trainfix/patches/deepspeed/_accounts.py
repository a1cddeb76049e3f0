"""Give each ZeRO optimizer one ledger, and report the loop's calls to it.

Every patch that has an account declares the same hooks, so each of them runs once.
"""

from __future__ import annotations

import contextlib
import weakref
from functools import partial
from types import ModuleType
from typing import Any, Callable, Generic, Iterator, TypeVar, cast

from trainfix.core import sites
from trainfix.core.declaration import Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.core.errors import warn
from trainfix.core.hooks import Wrap
from trainfix.patches.deepspeed import _sums
from trainfix.patches.deepspeed._ledger import Account, Event, Ledger, State
from trainfix.patches.deepspeed._targets import ENGINE
from trainfix.patches.deepspeed._zero import at_boundary, trained_groups

FRAGMENTS = "deepspeed.utils.tensor_fragment"
SETS_GRADIENTS = releases("deepspeed", since=Edge("0.15.3", f"{FRAGMENTS}:safe_set_full_grad"))
POST_HOOK_CAME = Edge("0.18.3", f"{ENGINE}._backward_post_hook")
SEES_TENSOR_BACKWARD = releases("deepspeed", since=POST_HOOK_CAME)

_WrapMethod = Callable[[str], Callable[[Original], object]]
_Kind = TypeVar("_Kind", bound=Account)
_ledgers: weakref.WeakKeyDictionary[Any, Ledger] = weakref.WeakKeyDictionary()
_installed: set[str] = set()  # the patches, by id
_class_hooks = contextlib.ExitStack()


class Accounts(Generic[_Kind]):
    """A patch's account in each optimizer's ledger."""

    def __init__(self, kind: type[_Kind]) -> None:
        self._kind = kind
        # While the patch is reverted: where training stood, the ledger, and the account.
        self._set_aside: weakref.WeakKeyDictionary[Any, tuple[object, Ledger, Account | None]]
        self._set_aside = weakref.WeakKeyDictionary()

    def follow(self, patch: Patch, wrap_method: _WrapMethod | None = None) -> None:
        """`wrap_method(name)` is `patch.wrap` for the optimizer's method, if its class is known."""
        self._id = patch.id
        if wrap_method:
            for method, fix in _ON_THE_OPTIMIZER.items():
                wrap_method(method)(fix)
        patch.wrap(f"{ENGINE}.backward")(_run_backward)
        patch.wrap(f"{ENGINE}._backward_prologue", when=SEES_TENSOR_BACKWARD)(_begin_backward)
        patch.wrap(f"{ENGINE}._backward_epilogue", when=SEES_TENSOR_BACKWARD)(_end_backward)
        patch.wrap(f"{ENGINE}.allreduce_gradients")(_end_backward)
        patch.wrap(f"{ENGINE}.step")(_step_engine)
        patch.wrap(f"{ENGINE}.load_checkpoint")(_reload)
        patch.wrap(f"{ENGINE}.zero_grad")(_clear_by_the_engine)
        patch.wrap("torch.nn.modules.module:Module.zero_grad")(_clear_by_the_model)
        for part in ("full", "local"):
            patch.wrap(f"{FRAGMENTS}:safe_get_{part}_grad", when=SETS_GRADIENTS)(_read)
            patch.wrap(f"{FRAGMENTS}:safe_set_{part}_grad", when=SETS_GRADIENTS)(_replace)
        patch.setup(ENGINE.partition(":")[0])(self._outlast_a_revert)

    def get(self, optimizer: Any) -> _Kind | None:
        """None where the patch must leave this window alone."""
        ledger = _ledgers.get(optimizer)
        account = ledger.accounts.get(self._id) if ledger else None
        return None if account is None or account.blind else cast(_Kind, account)

    def open(self, optimizer: Any) -> Ledger:
        ledger = _ledger_of(optimizer)
        if self._id not in ledger.accounts:
            account = ledger.accounts[self._id] = self._kind(optimizer)
            if account.blind:
                warn(f"{self._id} came too late for this optimizer step, and leaves it alone")
        return ledger

    def in_pass(self, optimizer: Any) -> _Kind | None:
        """As `get`, from inside a backward pass, which may have gone round the engine."""
        ledger = self.open(optimizer)
        account = ledger.accounts[self._id]
        if account.blind:
            return None
        if not ledger.in_deepspeed:
            ledger.begin_pass(optimizer, midway=True)
        return cast(_Kind, account)

    def _outlast_a_revert(self, _: ModuleType) -> Iterator[None]:
        """An account still holds when the patch comes back, unless training went on without it."""
        _installed.add(self._id)
        while self._set_aside:
            optimizer, (position, ledger, account) = self._set_aside.popitem()
            if account and position == _position(optimizer, ledger):
                _ledgers.setdefault(optimizer, ledger).accounts[self._id] = account
                _hook_classes(optimizer)
        yield
        for optimizer, ledger in _ledgers.items():
            account = ledger.accounts.pop(self._id, None)
            self._set_aside[optimizer] = _position(optimizer, ledger), ledger, account
        _installed.discard(self._id)
        if not _installed:
            _ledgers.clear()
            _class_hooks.close()


def _position(optimizer: Any, ledger: Ledger) -> object:
    engine = ledger.engine()
    counts = engine and (engine.micro_steps, engine.global_steps)
    return getattr(optimizer, "micro_step_id", None), counts


def _ledger_of(optimizer: Any) -> Ledger:
    ledger = _ledgers.get(optimizer)
    if ledger is None:
        ledger = _ledgers[optimizer] = Ledger()
        _hook_classes(optimizer)
    return ledger


def _hook_classes(optimizer: Any) -> None:
    """ZeRO's optimizers have many subclasses, and the fused ones a `zero_grad` of their own."""
    fixes = {**_ON_THE_OPTIMIZER, "destroy": _destroy}
    hooks = [(optimizer, method, fix) for method, fix in fixes.items()]
    for target, method, fix in (*hooks, (optimizer.optimizer, "zero_grad", _clear_by_an_optimizer)):
        owner = next((kind for kind in type(target).__mro__ if method in vars(kind)), None)
        if owner is not None:
            hook = Wrap(f":{method}", None, False, fix, "ledger")
            _class_hooks.callback(sites.add_layer(owner, method, hook))


def _meet(engine: Any) -> Ledger | None:
    """None unless the engine's optimizer keeps gradients apart from `.grad`."""
    if not _sums.keeps_sums(engine.optimizer):
        return None
    ledger = _ledger_of(engine.optimizer)
    ledger.engine = weakref.ref(engine)
    return ledger


def _as_deepspeed(ledger: Ledger, call: Callable[[], object]) -> object:
    before, ledger.in_deepspeed = ledger.in_deepspeed, True
    try:
        return call()
    finally:
        ledger.in_deepspeed = before


# Backward passes


def _run_pass(optimizer: Any, ledger: Ledger, call: Callable[[], object], midway: bool) -> object:
    if ledger.in_deepspeed:
        return call()
    ledger.begin_pass(optimizer, midway)
    result = _as_deepspeed(ledger, call)
    is_due = _is_step_due(ledger.engine(), optimizer)
    ledger.note(Event.PASS_ENDS_WITH_STEP_DUE if is_due else Event.PASS_ENDS)
    return result


def _is_step_due(engine: Any, optimizer: Any) -> bool:
    """An engine that counts micro-batches needs a `step()` after each. Else only the last does."""
    if engine is None:
        return at_boundary(optimizer)
    if getattr(engine, "inside_no_sync_ctxt", False):  # where DeepSpeed refuses a step
        return False
    managed = getattr(engine, "managed_gradient_accumulation", lambda: True)
    counts = getattr(engine, "_is_gradient_accumulation_boundary", None) is None and managed()
    return bool(counts or engine.is_gradient_accumulation_boundary())


def _run_backward(original: Original, self: Any, *args: object, **kw: object) -> object:
    ledger, call = _meet(self), partial(original, self, *args, **kw)
    return _run_pass(self.optimizer, ledger, call, midway=False) if ledger else call()


def _begin_backward(original: Original, self: Any, *args: object, **kw: object) -> object:
    """Of a `loss.backward()`."""
    ledger = _meet(self)
    if ledger and not ledger.in_deepspeed:
        ledger.begin_pass(self.optimizer)
    return original(self, *args, **kw)


def _end_backward(original: Original, self: Any, *args: object, **kw: object) -> object:
    ledger, call = _meet(self), partial(original, self, *args, **kw)
    return _run_pass(self.optimizer, ledger, call, midway=True) if ledger else call()


def _reduce(original: Original, self: Any, *args: object, **kw: object) -> object:
    """A loop may call this itself, and DeepSpeed ends it with a `zero_grad()`."""
    return _run_pass(self, _ledger_of(self), partial(original, self, *args, **kw), midway=True)


# Steps and checkpoints


def _step_engine(original: Original, self: Any, *args: object, **kw: object) -> object:
    ledger, call = _meet(self), partial(original, self, *args, **kw)
    if ledger is None:
        return call()
    ledger.step_engine(self.optimizer)
    return _as_deepspeed(ledger, call)


def _step(original: Original, self: Any, *args: object, **kw: object) -> object:
    ledger = _ledger_of(self)
    result = _as_deepspeed(ledger, partial(original, self, *args, **kw))
    ledger.end_window(skipped=getattr(self, "overflow", False))
    return result


def _reload(original: Original, self: Any, *args: object, **kw: object) -> object:
    result, ledger = original(self, *args, **kw), _meet(self)
    if ledger and result != (None, None):  # else it found no checkpoint
        ledger.note(Event.RELOAD)
    return result


def _destroy(original: Original, self: Any, *args: object, **kw: object) -> object:
    """The model may live on, and its `zero_grad()` must not read buffers that were released."""
    ledger = _ledgers.get(self)
    if ledger:
        ledger.note(Event.EMPTIED)
    return original(self, *args, **kw)


# zero_grad()


def _clear_by_the_engine(original: Original, self: Any, *args: object, **kw: object) -> object:
    result = original(self, *args, **kw)
    _clear(lambda optimizer, _: optimizer is self.optimizer)
    return result


def _clear_by_the_model(original: Original, self: Any, *args: object, **kw: object) -> object:
    result = original(self, *args, **kw)
    _clear(lambda optimizer, engine: _holds_all_weights(self, optimizer, engine))
    return result


def _clear_by_an_optimizer(original: Original, self: Any, *args: object, **kw: object) -> object:
    result = original(self, *args, **kw)
    _clear(lambda optimizer, _: self in (optimizer, optimizer.optimizer), called=self)
    return result


def _clear(concerns: Callable[[Any, Any], bool], called: object = None) -> None:
    """concerns(optimizer, engine). called: the optimizer whose method it was, if it was one's."""
    if _is_compiling():  # any model may call zero_grad(), and a whole graph cannot hold the search
        return
    for optimizer, ledger in list(_ledgers.items()):
        is_news = ledger.state is not State.EMPTY and not ledger.in_deepspeed
        if is_news and concerns(optimizer, ledger.engine()):
            ledger.zero_grad(optimizer, honoured=_sums.forgets_at_zero_grad(called))


def _is_compiling() -> bool:
    import torch

    if hasattr(torch, "compiler") and hasattr(torch.compiler, "is_compiling"):
        return bool(torch.compiler.is_compiling())
    return hasattr(torch._utils, "is_compiling") and bool(torch._utils.is_compiling())


def _holds_all_weights(module: Any, optimizer: Any, engine: Any) -> bool:
    if engine is not None and module is engine.module:
        return True
    held = set(map(id, module.parameters()))
    groups = getattr(optimizer, "bf16_groups", None) or trained_groups(optimizer)
    return all(id(param) in held for group in groups for param in group)


_ON_THE_OPTIMIZER: dict[str, Original] = {
    "independent_gradient_partition_epilogue": _reduce,
    "step": _step,
    "zero_grad": _clear_by_an_optimizer,
}


# Gradients by hand


def _all_accounts() -> list[Account]:
    return [account for ledger in _ledgers.values() for account in ledger.accounts.values()]


def _read(original: Original, param: object) -> object:
    for account in _all_accounts():
        for (_, concerned), patch in account.corrections.items():
            if concerned in (id(param), id(None)):
                patch.trigger()
    return original(param)


def _replace(original: Original, param: object, value: object) -> object:
    result = original(param, value)
    for account in _all_accounts():
        account.set_by_hand.add(id(param))
        for fault in {fault for fault, _ in account.corrections}:
            account.retract(fault, param)
    return result
