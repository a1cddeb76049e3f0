from __future__ import annotations

import contextlib
import functools
import inspect
import math
from typing import Any, Callable, Iterator

from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.errors import TrainfixError
from trainfix.patches._lending import lent
from trainfix.patches.transformers import _weighing
from trainfix.patches.transformers._library import NEWEST
from trainfix.patches.transformers._run import Run
from trainfix.patches.transformers._weighing import COUNT

patch = Patch(
    "transformers-custom-loss-signature",
    summary="A Trainer subclass written before 4.46 fails on `num_items_in_batch`",
    symptoms=[SILENT, CRASH],
    cause="Trainer passes the new argument to every `compute_loss` and `training_step`, and no "
    "longer divides each loss by the accumulation steps.",
    fix="Keeps the argument from a method that lacks it, and divides that method's loss, once.",
    affects=releases("transformers", since="4.46", open_through=NEWEST),
    errors=[
        "compute_loss() got an unexpected keyword argument 'num_items_in_batch'",
        "training_step() takes 3 positional arguments but 4 were given",
    ],
    unpatched="the gradients of a `compute_loss` that takes no `num_items_in_batch` were not "
    "divided by the accumulation steps.",
    needs=[
        "transformers-mean-of-means",
        "transformers-window-sized-by-rows",
        "transformers-step-without-sync",
        *_weighing.NEEDS,
    ],
    limits="The loss is taken for one micro-batch's mean, as it was before 4.46, unless the method "
    "divides it by the accumulation steps. If it divides by a number that may or may not be "
    "those, the run stops with an error that says so.",
    fingerprint=Fingerprint(
        _weighing.STEP, digests=["21e0cad93f71", "a3c473ec8a14", "d19227e9b139"]
    ),
)


@contextlib.contextmanager
def _bridged(run: Run) -> Iterator[None]:
    trainer = run.trainer
    with contextlib.ExitStack() as loans:
        if _lacks_the_count(trainer.compute_loss):
            run.is_of_old_signature = True
            bridge = _without_the_count(trainer.compute_loss, run)
            loans.enter_context(lent(vars(trainer), "compute_loss", bridge))
        if not _takes(trainer.training_step, None, None, None):
            run.is_of_old_signature = True
            loans.enter_context(lent(vars(trainer), "training_step", _old_step(run)))
        yield


@_weighing.rule(patch, _weighing.AMONG_STEPS, around_loop=_bridged)
def divide_as_before(micro: Any) -> None:
    run = micro.run
    if not run.is_of_old_signature or micro.was_given_the_count:
        return
    divisor = micro.divisor_by_hand()
    # Under DeepSpeed the weight of a loss that was divided by hand is another patch's affair.
    in_doubt = divisor is None or (divisor == 1 and math.isnan(micro.weight))
    if in_doubt and run.would_have_crashed:
        raise TrainfixError(
            f"{patch.id} cannot tell whether the loss of {type(run.trainer).__name__} is already "
            "divided among the accumulation steps. If it is, divide by "
            f"`self.args.gradient_accumulation_steps` by that name. Or else take `{COUNT}`, and "
            "return a sum over it."
        )
    if not in_doubt and micro.average(divisor):
        patch.trigger(changed_result=not run.would_have_crashed)


@patch.wrap("transformers.trainer:Trainer.prediction_step")
def evaluate_without_the_count(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not _lacks_the_count(self.compute_loss):
        return original(self, *args, **kwargs)
    with lent(vars(self), "compute_loss", _without_the_count(self.compute_loss)):
        return original(self, *args, **kwargs)


def _takes(method: Any, *args: Any, **kwargs: Any) -> bool:
    """A decorator that passes everything on leaves it to the function within."""
    try:
        for follow in (False, True):
            signature = inspect.signature(method, follow_wrapped=follow)
            signature.bind_partial(*args, **kwargs)
            if COUNT in signature.parameters:
                break
    except TypeError:
        return False
    except ValueError:  # it has no signature to go by
        pass
    return True


def _lacks_the_count(method: Any) -> bool:
    return not _takes(method, **{COUNT: None})


def _without_the_count(method: Any, run: Run | None = None) -> Callable[..., Any]:
    @functools.wraps(method)
    def compute_loss(*args: Any, **kwargs: Any) -> Any:
        if COUNT in kwargs:
            del kwargs[COUNT]
            patch.trigger(changed_result=False)
            if run is not None:
                run.would_have_crashed = True
        return method(*args, **kwargs)

    return compute_loss


def _old_step(run: Run) -> Callable[..., Any]:
    from trainfix.patches.transformers._micro_batch import MicroBatch

    method, accelerator = run.trainer.training_step, run.trainer.accelerator

    def training_step(model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        patch.trigger(changed_result=False)
        run.would_have_crashed, backward = True, accelerator.backward

        def divide_first(loss: Any, **options: Any) -> Any:
            """accelerate did so until 4.46. Trainer's own step has been seen to already."""
            if run.micro_batch is None and not _weighing.has_one_batch_a_step(run):
                micro = MicroBatch(run, inputs, None, step=method)
                loss = micro.note(loss)
                micro.correct(loss, options)
            return backward(loss, **options)

        with lent(vars(accelerator), "backward", divide_first):
            return method(model, inputs)

    return training_step
