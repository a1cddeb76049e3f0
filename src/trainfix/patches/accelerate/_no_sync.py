"""DeepSpeed 0.16 gave its engine a `no_sync`, and accelerate began to call it."""

from __future__ import annotations

import contextlib
import inspect
import sys
from typing import Any, Callable, ContextManager, Iterator

from trainfix.patches._overrides import override_name

NO_SYNC = "accelerate.accelerator:Accelerator.no_sync"
TRAINERS_LOOP = "_inner_training_loop"  # in any module: projects copy it into their subclasses


def accumulates_by_itself(accelerator: Any, model: Any) -> bool:
    """Whether `model` is an engine that knows which micro-batches to reduce and step at."""
    engine_class = getattr(sys.modules.get("deepspeed"), "DeepSpeedEngine", ())
    if not (accelerator.num_processes > 1 and isinstance(model, engine_class)):
        return False
    return bool(model.gradient_accumulation_steps() > 1)


def steps_after_every_backward() -> bool:
    """Before 1.8 the engine counts the micro-batches. From then on `sync_gradients` decides."""
    from accelerate.utils import DeepSpeedEngineWrapper

    return "sync_gradients" not in inspect.signature(DeepSpeedEngineWrapper.backward).parameters


def called_by_hand(accelerator: Any) -> bool:
    """Whether only this call of `no_sync` says that the micro-batch is not a step's last.

    `accumulate` and Trainer say so in `sync_gradients`. Trainer 4.46 calls `no_sync` at the very
    micro-batch that is to step, so its call means nothing.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith(
        ("trainfix.core.", "trainfix.patches.")
    ):
        frame = frame.f_back
    by_trainer = frame is not None and frame.f_code.co_name == TRAINERS_LOOP
    return getattr(accelerator, "sync_gradients", True) and not by_trainer  # 0.10 has none


@contextlib.contextmanager
def accumulating(
    accelerator: Any,
    engine: Any,
    by_hand: bool,
    unpatched: Callable[[], ContextManager[None]],
    on_backward: Callable[[bool], None] = lambda divides: None,
) -> Iterator[None]:
    """Stands for `no_sync`: the engine accumulates in its own way, and takes no step.

    `on_backward` is told whether the engine divides that loss by the accumulation steps.
    """
    backward = engine.backward

    def watch_backward(loss: Any, *args: Any, **options: Any) -> Any:
        if by_hand and _disagrees_with_the_caller(engine):
            if not engine.inside_no_sync_ctxt:
                held.enter_context(unpatched())  # with its refusal to step
        else:
            fixed = getattr(engine, "scale_wrt_gas", None)
            on_backward(bool(options.get("scale_wrt_gas", True) if fixed is None else fixed))
        return backward(loss, *args, **options)

    with contextlib.ExitStack() as held:
        held.enter_context(override_name(vars(engine), "backward", watch_backward))
        wrapper = getattr(accelerator, "deepspeed_engine_wrapped", None)
        if by_hand and not steps_after_every_backward() and wrapper and wrapper.engine is engine:
            held.enter_context(_without_steps(wrapper))
        yield


def _without_steps(wrapper: Any) -> ContextManager[None]:
    backward = wrapper.backward

    def only_accumulate(loss: Any, sync_gradients: bool = True, **options: Any) -> Any:
        return backward(loss, sync_gradients=False, **options)

    return override_name(vars(wrapper), "backward", only_accumulate)


def _disagrees_with_the_caller(engine: Any) -> bool:
    """Whether the engine steps here, or has let pass a micro-batch that was outside `no_sync`."""
    if engine.is_gradient_accumulation_boundary():
        return True
    if engine._is_gradient_accumulation_boundary is not None:  # it is told, and does not count
        return False
    now, steps = engine.micro_steps, engine.gradient_accumulation_steps()
    last_held = vars(engine).get("_trainfix_last_held", now)
    vars(engine)["_trainfix_last_held"] = now
    return bool(last_held // steps == now // steps and now - last_held > 1)
