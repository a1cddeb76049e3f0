"""Show a scheduler the parameter groups that DeepSpeed has removed from its optimizer."""

from __future__ import annotations

import gc
from types import FunctionType
from typing import Any

VIEW = "_trainfix_all_groups"  # on the engine, between the two steps of its set-up


class AllGroups:
    """Stands for an optimizer, with the groups that it had when this was made."""

    def __init__(self, optimizer: Any) -> None:
        self.optimizer = optimizer
        self._groups = list(optimizer.param_groups)
        self._removed: dict[int, dict[str, Any]] = {}  # by position

    def note_removals(self) -> bool:
        kept = {id(group) for group in self.optimizer.param_groups}
        self._removed = {
            at: group for at, group in enumerate(self._groups) if id(group) not in kept
        }
        return bool(self._removed)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        groups = list(self.optimizer.param_groups)  # loading a checkpoint replaces them
        for position, group in self._removed.items():
            groups.insert(position, group)
        return groups

    def shifts_settings_of(self, scheduler: Any) -> bool:
        """Whether, by position alone, a remaining group would get a setting unlike its own."""
        kept = [at for at in range(len(self._groups)) if at not in self._removed]
        return any(
            settings[old] is not settings[new]
            and _meaning(settings[old]) != _meaning(settings[new])
            for settings in vars(scheduler).values()
            if isinstance(settings, list) and len(settings) == len(self._groups)
            for new, old in enumerate(kept)
        )

    def __getattr__(self, name: str) -> Any:
        if name == "optimizer":  # a copy is asked for attributes before it has any
            raise AttributeError(name)
        return getattr(self.optimizer, name)


def _meaning(setting: Any) -> Any:
    """Functions made by one expression, over the same objects, are one schedule."""
    if not isinstance(setting, FunctionType):
        return setting
    captured = [_held_by(cell) for cell in setting.__closure__ or ()]
    defaults = [*(setting.__defaults__ or ()), *(setting.__kwdefaults__ or {}).values()]
    code = setting.__code__
    return code.co_code, code.co_consts, code.co_names, list(map(id, captured + defaults))


def _held_by(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that is assigned only later
        return cell


def schedulers_of(optimizer: Any, known: Any) -> list[Any]:
    """Searches the heap: a scheduler may be nested in another, or never shown to DeepSpeed."""
    from deepspeed.runtime import lr_schedules
    from torch.optim import lr_scheduler

    kinds = (
        getattr(lr_scheduler, "LRScheduler", lr_scheduler._LRScheduler),
        lr_scheduler.ReduceLROnPlateau,
        *(getattr(lr_schedules, name) for name in lr_schedules.VALID_LR_SCHEDULES),
    )
    found = [
        candidate
        for candidate in gc.get_objects()
        if issubclass(type(candidate), kinds) and candidate is not known
    ]
    return [holder for holder in (known, *found) if getattr(holder, "optimizer", None) is optimizer]
