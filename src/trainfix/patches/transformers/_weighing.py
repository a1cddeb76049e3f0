"""Let patches correct the weight of each micro-batch's loss, so that none repeats another's work.

Every such patch installs the same hooks. The outermost of each acts, and runs the rules of all.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable

from trainfix.core.declaration import Original, Patch, releases
from trainfix.patches._lending import lent
from trainfix.patches.transformers import _look_ahead, _windows
from trainfix.patches.transformers._run import LOOP, Run, current_run, running

STEP = "transformers.trainer:Trainer.training_step"
LOSS = "transformers.trainer:Trainer.compute_loss"
SMOOTHERS_MODULE = "transformers.trainer_pt_utils"
COUNT = "num_items_in_batch"
AMONG_STEPS, AMONG_RANKS, AMONG_TOKENS = range(3)  # the order of the rules
# Under DeepSpeed the rules take these to have done their work.
NEEDS = [
    "deepspeed-scale-wrt-gas",
    "transformers-deepspeed-epoch-end",
    "transformers-deepspeed-loss-scale",
]

TAKES_ONE_BY_ONE = releases("transformers", fixed="4.46")
MULTIPLIES_ONLY_WITH_A_COUNT = releases("transformers", since="4.49")

Rule = Callable[[Any], None]


def rule(patch: Patch, order: int, around_loop: Any = None) -> Callable[[Rule], Rule]:
    """Call `rule(micro_batch)` before each backward, and enter `around_loop(run)` for each run."""

    def register(correct: Rule) -> Rule:
        @patch.wrap(LOOP)
        def follow(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
            with running(self) as run:
                run.rules.append((order, correct))
                if around_loop is None:
                    return original(self, *args, **kwargs)
                with around_loop(run):
                    return original(self, *args, **kwargs)

        patch.wrap(STEP)(_watch_step)
        patch.wrap(LOSS)(_watch_trainers_loss)
        smoother = f"{SMOOTHERS_MODULE}:LabelSmoother.__call__"
        # It has to see whether the labels are shifted in the end.
        patch.wrap(smoother, inside=["transformers-smoothing-unshifted"])(_watch_smoother)
        patch.wrap(_windows.FETCH, when=_windows.FETCHES_WINDOWS)(_windows.note_window)
        looking_ahead = _look_ahead.enumerate_in_windows
        patch.add("transformers.trainer:enumerate", looking_ahead, when=TAKES_ONE_BY_ONE)
        return correct

    return register


def has_one_batch_a_step(run: Run) -> bool:
    trainer = run.trainer
    return bool(trainer.args.gradient_accumulation_steps == trainer.accelerator.num_processes == 1)


def _watch_step(
    original: Original, self: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    run = current_run(self)
    if run is None or run.micro_batch is not None or has_one_batch_a_step(run):
        return original(self, model, inputs, *args, **kwargs)
    # A backward of the user's may hold their own cure, unless it predates the bugs.
    is_stock = getattr(self.accelerator.backward, "__module__", "") == "accelerate.accelerator"
    if not (is_stock or run.is_of_old_signature):
        return original(self, model, inputs, *args, **kwargs)
    from trainfix.patches.transformers._micro_batch import MicroBatch

    micro = MicroBatch(run, inputs, args[0] if args else kwargs.get(COUNT))
    compute_loss, backward = self.compute_loss, self.accelerator.backward

    @functools.wraps(compute_loss)
    def note_loss(*args: Any, **kwargs: Any) -> Any:
        return micro.note(compute_loss(*args, **kwargs))

    def correct_first(loss: Any, **options: Any) -> Any:
        micro.correct(loss, options)
        return backward(loss, **options)

    with contextlib.ExitStack() as loans:
        loans.enter_context(lent(vars(run), "micro_batch", micro))
        loans.enter_context(lent(vars(self), "compute_loss", note_loss))
        loans.enter_context(lent(vars(self.accelerator), "backward", correct_first))
        return micro.as_logged(original(self, model, inputs, *args, **kwargs))


def _watch_trainers_loss(
    original: Original, self: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    result = original(self, model, inputs, *args, **kwargs)
    micro = getattr(current_run(self), "micro_batch", None)
    if micro is None:
        return result
    node = getattr(result[0] if isinstance(result, tuple) else result, "grad_fn", None)
    has_count = (args[1] if len(args) > 1 else kwargs.get(COUNT)) is not None
    multiplies = accepts = getattr(self, "model_accepts_loss_kwargs", False)
    if micro.run.once(MULTIPLIES_ONLY_WITH_A_COUNT.covers_installed):
        multiplies = has_count and (accepts or micro.loss_func is not None)
    multiplies = multiplies and getattr(self.args, "average_tokens_across_devices", False)
    micro.trainers_own = node
    micro.by_ranks = node if multiplies and type(node).__name__.startswith("MulB") else None
    micro.was_given_the_count = (has_count and accepts) or COUNT in inputs
    return result


def _watch_smoother(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    micro = getattr(current_run(), "micro_batch", None)
    takes_a_mean = type(self).__module__ == SMOOTHERS_MODULE and kwargs.get(COUNT) is None
    if micro is not None and takes_a_mean and len(args) == 2 and self is micro.smoother:
        micro.smoothed_shifted = bool(kwargs.get("shift_labels"))
    return original(self, *args, **kwargs)
