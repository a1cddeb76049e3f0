"""The row for `Accuracy()`, which used to work out its task from each batch."""

from __future__ import annotations

from typing import Any, ContextManager

from trainfix.core.gate import Gate
from trainfix.patches._changes import Row
from trainfix.patches._changes.row import owner_and_name, resolve, wrapped
from trainfix.patches._changes.stopping import would_stop

MISSING = "__new__() missing 1 required positional argument: 'task'"
# `num_classes` only checked the inputs, as long as all samples count alike.
IDLE = {"num_classes", "compute_on_step"}
DEFAULTS = {"average": "micro", "mdmc_average": "global", "subset_accuracy": False}
HONOURED = {"threshold", "top_k", "dist_sync_on_step", "process_group", "dist_sync_fn"}


class AccuracyWithoutTask(Row):
    key = "Accuracy() without task"
    errors = (f"Accuracy.{MISSING}", f"TypeError: {MISSING}")  # the second before Python 3.10

    def __init__(self, when: Gate) -> None:
        advice = "Give `task`, and `num_classes` or `num_labels` with it."
        super().__init__("torchmetrics.classification.accuracy:Accuracy.__new__", when, advice)

    @staticmethod
    def installed(rows: list[AccuracyWithoutTask], target: str) -> ContextManager[None]:
        return wrapped(*owner_and_name(target), rows[0]._new, rows[0].patch)

    def _new(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        is_plain = len(args) == 1 and args[0] is owner_and_name(self.targets[0])[0]
        if not is_plain or "task" in kwargs or not would_stop(TypeError):
            return original(*args, **kwargs)
        chosen = {
            name: value
            for name, value in kwargs.items()
            if name not in IDLE and value != DEFAULTS.get(name)
        }
        if not HONOURED.issuperset(chosen):
            raise TypeError(self.refusal(self.errors[0]))
        self.act()
        return resolve("trainfix.patches.torchmetrics._stand_ins:Accuracy")(**chosen)
