from __future__ import annotations

import contextlib
import weakref
from types import ModuleType
from typing import Any, Callable, Iterator

from trainfix.core import sites
from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.core.errors import warn
from trainfix.core.hooks import Wrap
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed import _sums
from trainfix.patches.deepspeed._clearing import Loop
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._targets import ENGINE
from trainfix.patches.deepspeed._window import (
    _counts_micro_batches,
    _holds_all_weights,
    _is_compiling,
)
from trainfix.patches.deepspeed._zero import sums_apart

POST_HOOK_CAME = Edge("0.18.3", f"{ENGINE}._backward_post_hook")

patch = Patch(
    "deepspeed-zero-discarded-grads",
    summary="ZeRO steps with gradients that `zero_grad()` threw away",
    symptoms=[SILENT],
    cause="`zero_grad()` clears each weight's `.grad`, but ZeRO has moved the gradients to buffers "
    "of its own by then. A batch that the loop drops, for a NaN or a spike, is trained on.",
    fix="Clears those buffers too.",
    affects=releases("deepspeed", since="0.3.1", open_through=NEWEST, untested_since="0.2.0"),
    meets=rare("ZeRO, zero_grad() to drop a batch", Trait.ZERO),
    default_since="0.6.0",
    unpatched="ZeRO stepped with gradients that `zero_grad()` had thrown away.",
    limits="It sees `zero_grad()` on the engine, either optimizer or the whole model: not on a "
    "part of the model, inside `torch.compile`, or as `weight.grad = None`. Every rank must make "
    "the call. One that the loop makes out of habit stays ignored, unless the sum is not finite: "
    "between micro-batches, if the loop did so after its first one or also clears after its steps; "
    "or straight before `engine.step()`, until a step has gone without the call. "
    "Pipelines, ZenFlow and an optimizer on NVMe are left alone.",
    fingerprint=Fingerprint(f"{ENGINE}.zero_grad", digests=["a05eb9bda4be"]),
)
HAS_EPILOGUE = releases("deepspeed", since=POST_HOOK_CAME)
MARKS = releases("deepspeed", since=Edge("0.5.8", f"{ENGINE}.set_gradient_accumulation_boundary"))
# These decide only whether the patch triggers.
LOSES_RUNNING_SUMS = releases("deepspeed", since=Edge("0.17.6"), fixed=POST_HOOK_CAME)
OFFLOAD_SUMS_UNASKED = releases("deepspeed", since=Edge("0.19.0"))
SKIPS_ANY_NAN = releases("deepspeed", fixed=Edge("0.10.1")) | releases(
    "deepspeed", since=Edge("0.19.8")
)
patch.asks(LOSES_RUNNING_SUMS, OFFLOAD_SUMS_UNASKED, SKIPS_ANY_NAN)


class Watch(Loop):
    """It must not refer to the engine."""

    def __init__(self) -> None:
        super().__init__()
        self.in_deepspeed = False  # whose own calls of zero_grad() discard nothing
        self.is_undecided = False  # a zero_grad() was ignored, in case `engine.step()` follows
        self.took_for_a_habit = False  # and it did follow
        self.spares_step = False  # upstream would use what was cleared, if the step came now
        self.spares_sum = False  # or if it came after a further backward pass
        self.restore_overflow: Callable[[], None] | None = None  # one that was cleared, in fp16


_watches: weakref.WeakKeyDictionary[Any, Watch] = weakref.WeakKeyDictionary()
_undos = contextlib.ExitStack()


@patch.setup(ENGINE.partition(":")[0])
def forget_at_a_revert(_: ModuleType) -> Iterator[None]:
    with _undos:
        yield
    _watches.clear()


@patch.wrap(f"{ENGINE}.__init__")
def watch_from_the_start(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    """A `zero_grad()` before the first batch shows a habit."""
    original(self, *args, **kwargs)
    _watch(self)


@patch.wrap(f"{ENGINE}.backward")
@patch.wrap(f"{ENGINE}._backward_epilogue", when=HAS_EPILOGUE)
def note_the_pass(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    watch = _watch(self)
    if watch is None or watch.in_deepspeed:
        return original(self, *args, **kwargs)
    _settle(self, watch)
    with override_attributes(watch, in_deepspeed=True):
        result = original(self, *args, **kwargs)
    watch.note_pass(_counts_micro_batches(self) or self.is_gradient_accumulation_boundary())
    watch.spares_step, watch.restore_overflow = False, None
    return result


@patch.wrap(f"{ENGINE}._backward_prologue", when=HAS_EPILOGUE)
def note_the_start(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Of a `loss.backward()`."""
    if self in _watches:
        _settle(self, _watches[self])
    return original(self, *args, **kwargs)


def _settle(engine: Any, watch: Watch) -> None:
    """A pass begins, so a `zero_grad()` since the last one came in the place of a step."""
    if watch.is_undecided:
        _discard(engine, watch)


@patch.wrap(f"{ENGINE}.set_gradient_accumulation_boundary", when=MARKS)
def note_the_mark(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if self in _watches:
        _watches[self].end_micro_batch()
    return original(self, *args, **kwargs)


@patch.wrap(f"{ENGINE}.step")
def note_the_micro_batch(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    watch = _watches.get(self)
    if watch is None:
        return original(self, *args, **kwargs)
    watch.end_micro_batch()
    watch.took_for_a_habit |= watch.is_undecided
    watch.awaits_step = watch.is_undecided = False
    with override_attributes(watch, in_deepspeed=True):
        return original(self, *args, **kwargs)


@patch.wrap(f"{ENGINE}.zero_grad")
def clear_by_the_engine(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(self, *args, **kwargs)
    _clear(lambda engine: engine is self)
    return result


@patch.wrap("torch.nn.modules.module:Module.zero_grad")
def clear_by_the_model(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(self, *args, **kwargs)
    if not _is_compiling():  # any model may call this, and a whole graph cannot hold the search
        _clear(lambda engine: self is engine.module or _holds_the_model(self, engine))
    return result


def _holds_the_model(module: Any, engine: Any) -> bool:
    if hasattr(engine.optimizer, "bf16_groups"):
        return any(part is engine.module for part in module.modules())
    return _holds_all_weights(module, engine.optimizer)


def _clear_by_an_optimizer(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(self, *args, **kwargs)
    if not _is_compiling():
        _clear(lambda engine: self in (engine.optimizer, engine.optimizer.optimizer), self)
    return result


def _reduce(original: Original, self: Any) -> Any:
    """A loop may call this itself, and DeepSpeed ends it with a `zero_grad()`."""
    watch = _watch_of(self)
    with override_attributes(watch, in_deepspeed=True) if watch else contextlib.nullcontext():
        return original(self)


def _step(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    watch = _watch_of(self)
    if watch is None:
        return original(self, *args, **kwargs)
    if watch.restore_overflow:  # the step must be skipped, or the loss scale would never come down
        watch.restore_overflow()
    spared = watch.spares_step if watch.cleared else watch.spares_sum
    watch.spares_step, watch.spares_sum, watch.restore_overflow = False, False, None
    with override_attributes(watch, in_deepspeed=True):
        result = original(self, *args, **kwargs)
    watch.note_step()
    watch.is_undecided = False
    if watch.took_for_a_habit and not watch.clears_before_steps:
        watch.took_for_a_habit = False
        warn(
            f"{patch.id}: a `zero_grad()` just before `engine.step()` in the first step looked "
            "like a habit, so ZeRO kept those gradients. To drop a batch there, skip that call "
            "of `engine.step()`."
        )
    if spared and not getattr(self, "overflow", False):
        patch.trigger()
    return result


_ON_ZERO = {
    "zero_grad": Wrap(":zero_grad", None, False, _clear_by_an_optimizer, patch.id),
    "overlapping_partition_gradients_reduce_epilogue": Wrap(":", None, False, _reduce, patch.id),
    # That patch looks for the overflow which this one puts back.
    "step": Wrap(":step", None, False, _step, patch.id, outside=["deepspeed-zero3-unused-grads"]),
}


def _watch(engine: Any) -> Watch | None:
    """The optimizers' classes are not known beforehand: many have subclasses."""
    if engine not in _watches and _is_covered(engine):
        _watches[engine] = Watch()
        for name, hook in _ON_ZERO.items():
            _hook_class(engine.optimizer, name, hook)
        _hook_class(engine.optimizer.optimizer, "zero_grad", _ON_ZERO["zero_grad"])
    return _watches.get(engine)


def _is_covered(engine: Any) -> bool:
    optimizer = engine.optimizer
    if not _sums.keeps_sums(optimizer) or hasattr(type(engine), "train_batch"):  # a pipeline
        return False
    return not any(getattr(optimizer, flag, False) for flag in ("zenflow", "swap_optimizer"))


def _hook_class(optimizer: Any, name: str, hook: Wrap) -> None:
    owner = next((kind for kind in type(optimizer).__mro__ if name in vars(kind)), None)
    if owner is not None:
        _undos.callback(sites.add_layer(owner, name, hook))


def _watch_of(optimizer: Any) -> Watch | None:
    return next(
        (watche for engine, watche in _watches.items() if engine.optimizer is optimizer), None
    )


def _clear(concerns: Callable[[Any], bool], called: Any = None) -> None:
    """`called`: the optimizer whose method it was, if it was one's."""
    for engine, watch in list(_watches.items()):
        if watch.in_deepspeed or not watch.can_learn_from_clearing or not concerns(engine):
            continue
        watch.note_clearing()
        if not watch.has_gradients:
            continue
        if _sums.forgets_at_zero_grad(called):
            watch.spares_step = watch.spares_sum = False
        elif watch.clears_by_habit and _may_be_kept(engine):
            watch.is_undecided = watch.awaits_step
        else:
            _discard(engine, watch)


def _may_be_kept(engine: Any) -> bool:
    """No loop means to keep a sum that is not finite, unless its loss scale must see that."""
    return bool(engine.fp16_enabled()) or _sums.are_finite(_sums.of_this_step(engine.optimizer))


def _discard(engine: Any, watch: Watch) -> None:
    optimizer, watch.is_undecided = engine.optimizer, False
    if not patch.triggered:
        _note_what_is_spared(engine, watch)
    if engine.fp16_enabled() and not watch.restore_overflow:
        watch.restore_overflow = _sums.overflow_in(optimizer)
    _sums.clear(optimizer)


def _note_what_is_spared(engine: Any, watch: Watch) -> None:
    optimizer = engine.optimizer
    running, everything = _sums.running(optimizer), _sums.everything(optimizer)
    watch.spares_sum |= _adds_upstream(engine) and any(total.bool().any() for total in running)
    checks = getattr(optimizer, "check_grad_overflow", False) or SKIPS_ANY_NAN.covers_installed()
    if checks and not _sums.are_finite(everything):  # upstream would skip the step
        watch.spares_step = False
    else:
        watch.spares_step |= any(total.bool().any() for total in everything)


def _adds_upstream(engine: Any) -> bool:
    """Whether, without trainfix, the next pass would be added to the running sums."""
    optimizer, stage = engine.optimizer, engine.zero_optimization_stage()
    if not getattr(optimizer, "cpu_offload", False):
        return stage != 2 or not LOSES_RUNNING_SUMS.covers_installed()
    if stage == 1 and not optimizer.norm_for_param_grads:  # the host has only an earlier step's
        return bool(sums_apart(optimizer))
    return engine.gradient_accumulation_steps() > 1 or OFFLOAD_SUMS_UNASKED.covers_installed()
