from __future__ import annotations

import contextlib
import functools
import inspect
from typing import Any, Callable, Iterator

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches.transformers._library import NEWEST
from trainfix.patches.transformers._step import owner
from trainfix.patches.transformers._step.plan import Correction
from trainfix.patches.transformers._step.run import COUNT, Run

patch = Patch(
    "transformers-custom-loss-signature",
    summary="A Trainer subclass written before 4.46 fails on `num_items_in_batch`",
    symptoms=[SILENT, CRASH],
    cause="Trainer passes the new argument to every `compute_loss` and `training_step`, and no "
    "longer divides each loss by the accumulation steps.",
    fix="Keeps the argument from a method that lacks it, and divides every backward by the "
    "accumulation steps, as 4.45 did.",
    affects=releases("transformers", since="4.46", open_through=NEWEST),
    meets=common("a Trainer subclass from before 4.46"),
    default_since="0.4.0",
    errors=[
        "compute_loss() got an unexpected keyword argument 'num_items_in_batch'",
        "training_step() takes 3 positional arguments but 4 were given",
    ],
    unpatched="the gradients of a `compute_loss` that takes no `num_items_in_batch` were not "
    "divided by the accumulation steps.",
    needs=["transformers-window-sized-by-rows", "transformers-step-without-sync", *owner.NEEDS],
    limits="A method that divides by the accumulation steps itself is divided twice, as it was on "
    "4.45.",
    fingerprint=Fingerprint(
        owner.STEP, digests=["500f81cc26d7", "21e0cad93f71", "a3c473ec8a14", "d19227e9b139"]
    ),
)


@contextlib.contextmanager
def _bridged(run: Run) -> Iterator[None]:
    trainer = run.trainer
    with contextlib.ExitStack() as overrides:
        if _lacks_the_count(trainer.compute_loss):
            run.switches.setdefault(Correction.OWN_LOSS, patch)  # where it is never passed
            bridge = _without_the_count(trainer.compute_loss, run)
            overrides.enter_context(override_name(vars(trainer), "compute_loss", bridge))
        if not _takes(trainer.training_step, None, None, None):
            overrides.enter_context(override_name(vars(trainer), "training_step", _old_step(run)))
        yield


owner.join(patch, Correction.OLD_SIGNATURE, around_run=_bridged)


@patch.wrap("transformers.trainer:Trainer.prediction_step")
def evaluate_without_the_count(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not _lacks_the_count(self.compute_loss):
        return original(self, *args, **kwargs)
    with override_name(vars(self), "compute_loss", _without_the_count(self.compute_loss)):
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
            # A newer `training_step` that makes its own call divides as it sees fit.
            if run is not None and run.micro_batch and run.micro_batch.is_in_trainers_step:
                run.has_old_signature = True
        return method(*args, **kwargs)

    return compute_loss


def _old_step(run: Run) -> Callable[..., Any]:
    method = run.trainer.training_step

    @functools.wraps(method)
    def training_step(model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        patch.trigger(changed_result=False)
        run.has_old_signature = True
        return method(model, inputs)

    return training_step
