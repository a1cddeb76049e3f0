from __future__ import annotations

import functools
from typing import Any

from trainfix.core.bug import FindingKind, RaisedElsewhere, Trait, common
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed._groups import VIEW, AllGroups, schedulers_of
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._targets import ENGINE

patch = Patch(
    "deepspeed-empty-param-group",
    summary="An empty parameter group gives the groups after it the wrong learning rates",
    symptoms=[SILENT, CRASH],
    cause="`deepspeed.initialize` removes empty groups from the optimizer. A scheduler holds one "
    "setting for each of the original groups, and matches them to groups by position.",
    fix="Lets the scheduler go on seeing every original group. The optimizer and the checkpoint "
    "keep the layout that they have without the patch.",
    affects=releases("deepspeed", since="0.3.13", open_through=NEWEST),
    meets=common("an empty parameter group, as in LoRA", Trait.DEEPSPEED),
    shows_as=[FindingKind.MISALIGNED, FindingKind.OTHER_GROUP],
    default_since="0.1.0",
    errors=[
        RaisedElsewhere("zip() argument 2 is longer"),
        RaisedElsewhere("lr_lambdas, but got"),
        RaisedElsewhere("value for max_lr, got"),
    ],
    unpatched="the groups after an empty one followed another group's learning rate.",
    limits="Your own code that indexes `optimizer.param_groups` after `deepspeed.initialize`, or "
    "builds a scheduler only then, sees the shorter list.",
    links=["https://github.com/OpenRLHF/OpenRLHF/issues/1225"],
    fingerprint=Fingerprint(
        f"{ENGINE}._configure_optimizer", digests=["deab4dcabd0b", "124db8c234db", "6f13116f87e5"]
    ),
)

TORCH_CHECKS_LENGTHS = releases("torch", since=Edge("2.10"))
patch.asks(TORCH_CHECKS_LENGTHS)
SCALE_CURRENT_RATES = ("StepLR", "MultiStepLR", "ExponentialLR")  # so positions do not matter


@patch.wrap(f"{ENGINE}._configure_basic_optimizer")
def note_the_groups(original: Original, self: Any, model_parameters: Any) -> Any:
    optimizer = original(self, model_parameters)
    setattr(self, VIEW, AllGroups(optimizer))
    return optimizer


@patch.wrap(f"{ENGINE}._configure_optimizer")
def realign_schedulers(
    original: Original, self: Any, client_optimizer: Any, model_parameters: Any
) -> None:
    if hasattr(client_optimizer, "param_groups"):
        setattr(self, VIEW, AllGroups(client_optimizer))
    elif callable(client_optimizer):
        factory = client_optimizer
        client_optimizer = functools.partial(
            note_the_groups, lambda _, params: factory(params), self
        )
    original(self, client_optimizer, model_parameters)
    view = vars(self).get(VIEW)
    if view is None or not view.note_removals():
        vars(self).pop(VIEW, None)
        return
    for scheduler in schedulers_of(view.optimizer, self.client_lr_scheduler):
        scheduler.optimizer = view
        if type(scheduler).__name__ in SCALE_CURRENT_RATES:
            continue
        if view.shifts_settings_of(scheduler):
            patch.trigger()
        elif _torch_checks_lengths(scheduler):
            patch.trigger(changed_result=False)


@patch.wrap(f"{ENGINE}._configure_lr_scheduler")
def build_over_every_group(original: Original, self: Any, *args: Any) -> None:
    """A factory or a config may list a setting for each original group, or each remaining one."""
    view = vars(self).pop(VIEW, None)
    try:
        original(self, *args)
    except (ValueError, IndexError):
        if view is None:
            raise
        with override_attributes(view.optimizer, param_groups=view.param_groups):
            original(self, *args)
        patch.trigger(changed_result=False)
        for scheduler in schedulers_of(view.optimizer, self.lr_scheduler):
            scheduler.optimizer = view


def _torch_checks_lengths(scheduler: Any) -> bool:
    return hasattr(scheduler, "base_lrs") and TORCH_CHECKS_LENGTHS.covers_installed()
