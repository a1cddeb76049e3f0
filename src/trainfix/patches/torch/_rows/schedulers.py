"""Learning rate schedulers."""

from __future__ import annotations

from typing import Any

from trainfix.patches._changes import ANY, Attribute, Keyword, Name, Row
from trainfix.patches.torch._rows import before, since

HOME = "torch.optim.lr_scheduler"
# Where each constructor had `verbose`.
POSITIONS = {
    "LRScheduler": 2,
    "LambdaLR": 3,
    "MultiplicativeLR": 3,
    "StepLR": 4,
    "MultiStepLR": 4,
    "ConstantLR": 4,
    "LinearLR": 5,
    "ExponentialLR": 3,
    "SequentialLR": 4,
    "PolynomialLR": 4,
    "CosineAnnealingLR": 4,
    "ReduceLROnPlateau": 9,
    "CyclicLR": 13,
    "CosineAnnealingWarmRestarts": 5,
    "OneCycleLR": 14,
}
PRINT = "Print `scheduler.get_last_lr()` yourself."


def print_lr(self: Any, is_verbose: bool, group: object, lr: float, epoch: object = None) -> None:
    if is_verbose:
        when = "" if epoch is None else f" in epoch {epoch}"
        print(f"The learning rate of group {group} is {lr:.4e}{when}.")


ROWS: list[Row] = [
    # By 2.6, the last release to take it, no scheduler printed anything for it.
    *(
        Keyword(
            "verbose",
            of=f"{HOME}:{name}.__init__",
            when=since("2.7"),
            harmless=ANY,
            position=position,
            keep=True,
        )
        for name, position in POSITIONS.items()
    ),
    Attribute(f"{HOME}:LRScheduler.verbose", when=since("2.7"), value=False, advice=PRINT),
    Attribute(f"{HOME}:LRScheduler.print_lr", when=since("2.7"), value=print_lr, advice=PRINT),
    Name(f"{HOME}:LRScheduler", when=before("2.0"), to=f"{HOME}:_LRScheduler"),
    Name(
        f"{HOME}:SAVE_STATE_WARNING",
        when=since("1.8"),
        value="Save and load the optimizer's state along with the scheduler's.",
        advice="Leave it out: schedulers no longer give that warning.",
    ),
]
