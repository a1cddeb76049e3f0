"""The hooks on Trainer. Every patch that joins declares the same ones, so each is there once."""

from __future__ import annotations

import functools
import traceback
from types import ModuleType
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Iterator, NamedTuple

from trainfix.core.declaration import Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.core.errors import warn
from trainfix.patches._overrides import override_name
from trainfix.patches.accelerate._no_sync import TRAINERS_LOOP
from trainfix.patches.transformers._step import filling, look_ahead, origin, windows
from trainfix.patches.transformers._step.plan import Correction
from trainfix.patches.transformers._step.run import COUNT, Run, current_run, usual_steps

if TYPE_CHECKING:
    from trainfix.patches.transformers._step.micro_batch import MicroBatch

MODULE = "transformers.trainer"
LOOP = f"{MODULE}:Trainer.{TRAINERS_LOOP}"
STEP = f"{MODULE}:Trainer.training_step"
SCATTER = "torch.nn.parallel:DataParallel.scatter"
# The weight that DeepSpeed gives a loss is what the plan takes it to be only with these.
NEEDS = ["deepspeed-scale-wrt-gas", "transformers-deepspeed-epoch-end"]

MULTIPLIES_ONLY_WITH_A_COUNT = releases(
    "transformers",
    since=Edge(
        "4.49",
        "transformers.trainer:Trainer.compute_loss",
        text=r"model_accepts_loss_kwargs or self\.compute_loss_func",
    ),
)


class _Member(NamedTuple):
    correction: Correction | None
    around_run: Callable[[Run], ContextManager[None]] | None
    at_backward: Callable[[MicroBatch], bool] | None


_members: dict[Patch, _Member] = {}  # those that are installed
_seen: set[int] = set()  # the ids of Trainers whose `train()` has reached the owner


def join(
    patch: Patch,
    correction: Correction | None = None,
    *,
    around_run: Callable[[Run], ContextManager[None]] | None = None,
    at_backward: Callable[[MicroBatch], bool] | None = None,
) -> None:
    """Make the patch the switch of a correction, or have its own functions called.

    at_backward: before Trainer's own backward. It returns whether it has more to do in this run.
    """

    @patch.setup(MODULE)
    def switch_on(module: ModuleType) -> Iterator[None]:
        _members[patch] = _Member(correction, around_run, at_backward)
        yield
        del _members[patch]

    patch.asks(
        MULTIPLIES_ONLY_WITH_A_COUNT, windows.STEPS_AT_THE_EPOCHS_END, windows.STEPS_AT_EVERY_WINDOW
    )
    patch.wrap(f"{MODULE}:Trainer.train")(_report_a_bypass)
    patch.wrap(LOOP)(_own_the_run)
    patch.wrap(STEP)(_watch_trainers_step)
    patch.wrap(f"{MODULE}:Trainer.compute_loss")(_watch_trainers_loss)
    smoother = "transformers.trainer_pt_utils:LabelSmoother.__call__"
    # It has to see whether the labels are shifted in the end.
    patch.wrap(smoother, inside=["transformers-smoothing-unshifted"])(_watch_smoother)


def _report_a_bypass(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    _seen.discard(id(self))
    try:
        result = original(self, *args, **kwargs)
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        _note_bypass(self, any(frame.f_code.co_name == TRAINERS_LOOP for frame, _ in frames))
        raise
    _note_bypass(self, self.state.global_step > 0)
    return result


def _note_bypass(trainer: Any, has_looped: bool) -> None:
    why = "Trainer's loop was replaced, and trainfix saw none of its steps"
    is_bypassed = has_looped and id(trainer) not in _seen
    _seen.discard(id(trainer))
    for patch in _members if has_looped else ():
        patch.bypassed = why if is_bypassed else None
    if is_bypassed:
        ids = ", ".join(sorted(patch.id for patch in _members if patch.is_on()))
        warn(f"{why}. So these patches were not active: {ids}.")


def _own_the_run(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if current_run(self) is not None:  # under another library's wrapper there may be two of ours
        return original(self, *args, **kwargs)
    members = dict(sorted(_members.items(), key=lambda item: item[0].id))
    on = {patch: member for patch, member in members.items() if patch.is_on()}
    switches = {member.correction: patch for patch, member in on.items() if member.correction}
    run = Run(self, switches, is_resumed=bool(kwargs.get("resume_from_checkpoint")))
    with run.going_on():
        for member in members.values():
            if member.around_run:
                run.overrides.enter_context(member.around_run(run))
            if member.at_backward:
                run.at_backward.append(member.at_backward)
        follow = windows.following if run.counts_labels else look_ahead.following
        run.overrides.enter_context(follow(run))
        run.overrides.enter_context(
            override_name(vars(self), "training_step", _outermost_step(run))
        )
        _seen.add(id(self))
        result = original(self, *args, **kwargs)
        # A finished run that is resumed takes no step, and still counts its old ones.
        if not (run.has_stepped or run.is_resumed):
            _seen.discard(id(self))
        return result


def _outermost_step(run: Run) -> Callable[..., Any]:
    trainer, training_step = run.trainer, run.trainer.training_step

    @functools.wraps(training_step)
    def take_micro_batch(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        run.has_stepped = True
        if filling.is_filler(inputs):
            return filling.skip(run)
        filling.take_out_of_the_divisor(run)
        window = run.window if run.window is not None and run.window.enter(inputs) else None
        steps = window.steps if window else usual_steps(trainer)
        if steps in run.idle_at or run.micro_batch is not None or _has_one_loss_a_step(trainer):
            return training_step(model, inputs, *args, **kwargs)
        from trainfix.patches.transformers._step import step

        return step.take(run, window, steps, training_step, model, inputs, *args, **kwargs)

    return take_micro_batch


def _has_one_loss_a_step(trainer: Any) -> bool:
    sizes = trainer.args.gradient_accumulation_steps, trainer.accelerator.num_processes
    return bool(max(*sizes, trainer.args.n_gpu) == 1)


def _micro_batch_of(trainer: Any) -> MicroBatch | None:
    run = None if origin.is_compiling() else current_run(trainer)
    return run.micro_batch if run else None


def _watch_trainers_step(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    micro = _micro_batch_of(self)
    if micro is None:
        return original(self, *args, **kwargs)
    return micro.in_trainers_step(functools.partial(original, self, *args, **kwargs))


def _watch_trainers_loss(
    original: Original, self: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    micro = _micro_batch_of(self)
    if micro is None:
        return original(self, model, inputs, *args, **kwargs)
    count = args[1] if len(args) > 1 else kwargs.get(COUNT)
    micro.note_inputs(inputs, count)
    result = original(self, model, inputs, *args, **kwargs)
    multiplies = getattr(self, "model_accepts_loss_kwargs", False)
    if micro.run.once(MULTIPLIES_ONLY_WITH_A_COUNT.covers_installed):
        multiplies = count is not None and (multiplies or micro.loss_func is not None)
    multiplies = multiplies and getattr(self.args, "average_tokens_across_devices", False)
    micro.note_trainers_loss(result[0] if isinstance(result, tuple) else result, multiplies)
    return result


def _watch_smoother(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    micro = _micro_batch_of(None)
    if micro is not None and len(args) == 2 and self is micro.run.trainer.label_smoother:
        micro.smoothed_shifted = bool(kwargs.get("shift_labels"))
    return original(self, *args, **kwargs)
