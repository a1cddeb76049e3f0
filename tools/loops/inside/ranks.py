"""Run a loop under its framework, in one rank."""

from __future__ import annotations

import gc
import importlib
import itertools
import os
import time
import traceback
import warnings
from typing import Any, Callable, Sequence

import trainfix
from tools.loops.inside import judge
from tools.loops.inside.engine import Engine
from tools.loops.inside.script import Script
from tools.loops.loop import Loop
from tools.loops.setups import ACCELERATE, DEEPSPEED
from tools.loops.verdicts import REFUSAL
from trainfix.core.errors import describe
from trainfix.core.settings import DISABLE
from trainfix.repros.deepspeed import _start
from trainfix.repros.kit.outcome import CANNOT_RUN, CRASH
from trainfix.repros.kit.reproducer import CannotRun, Rank

_triggers: dict[str, bool] = {}  # by id: whether it said "corrected this run"


def apply(patches: Sequence[str]) -> None:
    """The default patches, and these. A patch logs once a process, so listen to its trigger."""
    trigger = trainfix.Patch.trigger

    def noted(patch: Any, *, changed_result: bool = True) -> None:
        claims = changed_result and patch.changes_results
        _triggers[patch.id] = _triggers.get(patch.id, False) or claims
        trigger(patch, changed_result=changed_result)
        patch.triggered = False  # else a patch may skip its check in the next loop

    trainfix.Patch.trigger = noted  # type: ignore[method-assign,assignment]
    os.environ[DISABLE] = "0"
    trainfix.apply()
    if patches:
        trainfix.apply(*patches)


def prepare(framework: str) -> None:
    """The slow imports, once before the ranks are forked."""
    warnings.simplefilter("ignore")
    _start.prepare()
    if framework != DEEPSPEED:
        importlib.import_module(f"tools.loops.inside.{framework}_loop")
    gc.freeze()


def serve(rank: Rank, patches: Sequence[str], joins: bool) -> Callable[[Any], Any]:
    if joins:
        _start.join(rank)
    numbers = itertools.count()

    def run(request: Any) -> dict[str, Any]:
        loop, folder = Loop.parse(request["loop"]), rank.scratch / str(next(numbers))
        late = (lambda: apply(patches)) if request["applies_late"] else (lambda: None)
        _triggers.clear()
        answer: dict[str, Any] = {}
        try:
            script, trainee = _classes(loop.setup.framework)
            readings = script(loop, trainee, [rank.number], folder, late).run()
            answer["readings"] = judge.encode(readings)
        except Exception as error:
            kinds = {CANNOT_RUN: CannotRun, REFUSAL: trainfix.TrainfixError, CRASH: Exception}
            answer["verdict"] = next(name for name in kinds if isinstance(error, kinds[name]))
            answer.update(detail=describe(error), trace=traceback.format_exc(), at=time.time())
        gc.collect()
        gc.freeze()  # some engines are never freed, and DeepSpeed would walk them again and again
        return {**answer, "triggers": dict(_triggers)}

    return run


def _classes(framework: str) -> tuple[type[Script], Any]:
    if framework == DEEPSPEED:
        return Script, Engine
    module = importlib.import_module(f"tools.loops.inside.{framework}_loop")
    if framework == ACCELERATE:
        return Script, module.Accelerated
    return module.TrainerScript, module.Trained
