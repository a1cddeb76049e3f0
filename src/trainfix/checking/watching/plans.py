"""How many steps the Trainer that calls backward means to take."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from trainfix.checking.events import Plan
from trainfix.checking.watching.stream import Context, watcher


@watcher
class Plans:
    def __init__(self, context: Context) -> None:
        self._stream, self._steps = context.stream, 0
        context.autograd.on_start.append(self._note)

    def _note(self, *_: Any) -> None:
        steps = _planned_steps()
        if steps != self._steps and self._stream.has_room(Plan):
            self._steps = steps
            self._stream.add(Plan, lambda: Plan(steps))


def _planned_steps() -> int:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        is_trainers = frame.f_globals.get("__name__") == "transformers.trainer"
        if is_trainers and frame.f_code.co_name == "training_step":
            return int(frame.f_locals["self"].state.max_steps)
        frame = frame.f_back
    return 0
