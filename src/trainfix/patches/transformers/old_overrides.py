from __future__ import annotations

import contextlib
import inspect
from typing import Any, Callable

from trainfix.core.bug import occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches.transformers._library import NEWEST

TRAINER = "transformers.trainer:Trainer"
REPORT = "_maybe_log_save_evaluate"
# The arguments that each method gained. None of them bears on the weights.
GAINED = {
    "log": ("start_time",),
    "_get_train_sampler": ("train_dataset",),
    REPORT: ("grad_norm", "start_time", "learning_rate"),
}
WITHHELD = "_trainfix_withheld"

patch = Patch(
    "transformers-old-overrides",
    summary="A Trainer subclass, such as an older TRL's, fails on an argument that Trainer gained",
    symptoms=[CRASH],
    cause="Trainer added arguments to `log`, `_get_train_sampler` and `_maybe_log_save_evaluate`, "
    "and took `metrics` from `_save_checkpoint`. TRL sets no ceiling on transformers.",
    fix="Calls each override with the arguments that it takes, and accepts `metrics` again.",
    affects=releases("transformers", since="4.38", open_through=NEWEST),
    meets=occasional("an older Trainer subclass"),
    default_since="0.4.0",
    errors=[
        "log() takes 2 positional arguments but 3 were given",
        "_get_train_sampler() takes 1 positional argument but 2 were given",
        "_maybe_log_save_evaluate() takes ",
        "_maybe_log_save_evaluate() got an unexpected keyword argument",
        "_save_checkpoint() got an unexpected keyword argument 'metrics'",
    ],
    limits="With a `metric_for_best_model`, `metrics` stays refused, as the best checkpoint "
    "would go unrecorded.",
    fingerprint=Fingerprint(
        f"{TRAINER}.{REPORT}", digests=["068f29bd532e", "8d28e83dcca8", "c38b0caa7a45"]
    ),
)


@patch.wrap(f"{TRAINER}.train")
@patch.wrap(f"{TRAINER}.get_train_dataloader")
def bridge_overrides(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    with contextlib.ExitStack() as overrides:
        for name in GAINED:
            bridge = _bridge(self, name)
            if bridge is not None:
                overrides.enter_context(override_name(vars(self), name, bridge))
        return original(self, *args, **kwargs)


@patch.wrap(f"{TRAINER}.{REPORT}")
def give_back_the_withheld(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """For an override that calls `super()` with only what it took."""
    taken, withheld = vars(self).get(WITHHELD, ((), {}))
    if not withheld or len(args) + len(kwargs) != len(taken):
        return original(self, *args, **kwargs)
    return original(self, **{**withheld, **dict(zip(taken, args)), **kwargs})


@patch.wrap(f"{TRAINER}._save_checkpoint")
def accept_metrics(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    is_given = len(args) == 3 or "metrics" in kwargs
    if is_given and "metrics" not in inspect.signature(original).parameters:
        metrics = args[2] if len(args) == 3 else kwargs["metrics"]
        if metrics is None or self.args.metric_for_best_model is None:
            patch.trigger()
            args = args[:2]
            kwargs.pop("metrics", None)
    return original(self, *args, **kwargs)


def _bridge(trainer: Any, name: str) -> Callable[..., Any] | None:
    """None unless the override takes fewer arguments than Trainer's own method."""
    from transformers import Trainer

    method = getattr(trainer, name)
    if not inspect.ismethod(method):
        return None
    own = inspect.signature(method).parameters
    offered = list(inspect.signature(getattr(Trainer, name)).parameters)[1:]
    taken = [
        parameter for parameter in offered if parameter in own or parameter not in GAINED[name]
    ]
    is_open = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in own.values())
    if is_open or not len(taken) == len(own) < len(offered):
        return None

    def bridge(*args: Any, **kwargs: Any) -> Any:
        if len(args) + len(kwargs) <= len(taken):  # the subclass's own call
            return method(*args, **kwargs)
        patch.trigger()
        given = {**dict(zip(offered, args)), **kwargs}
        values = [given.pop(parameter) for parameter in taken]
        if name != REPORT:
            return method(*values)
        with override_name(vars(trainer), WITHHELD, (taken, given)):
            return method(*values)

    return bridge
