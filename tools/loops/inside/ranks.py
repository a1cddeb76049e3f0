"""Run a loop under its framework, in one rank."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import itertools
import logging
import os
import time
import traceback
import warnings
from typing import Any, Callable, Iterator, Sequence
from unittest import mock

import torch

import trainfix
from tools.loops.inside import judge
from tools.loops.inside.engine import Engine
from tools.loops.inside.script import Script
from tools.loops.jobs import ACCELERATE, DEEPSPEED
from tools.loops.loop import Loop
from tools.loops.schedule import schedule
from tools.loops.verdicts import REFUSAL
from trainfix.core import notices
from trainfix.core.errors import describe
from trainfix.core.settings import DISABLE
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit import gpus
from trainfix.repros.kit.outcome import CANNOT_RUN, CRASH
from trainfix.repros.kit.reproducer import CannotRun, Rank

LAST_WORDS = "trainfix's last words: "  # a patch cannot raise in a rank that is stuck, and ends it
_triggers: dict[str, bool] = {}  # by id: whether it claimed a correction


class _LastWords(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        os.write(2, f"{LAST_WORDS}{record.getMessage()}\n".encode())


def apply(patches: Sequence[str]) -> None:
    """The default patches, and these. A patch claims once a process, so listen to its trigger."""
    trigger = trainfix.Patch.trigger

    def noted(patch: Any, **options: Any) -> None:
        trigger(patch, **options)
        _triggers[patch.id] = _triggers.get(patch.id, False) or patch.corrected
        patch.triggered = patch.corrected = False  # else it may skip its check in the next loop
        notices.forget()

    trainfix.Patch.trigger = noted  # type: ignore[method-assign,assignment]
    logging.getLogger("trainfix").addHandler(_LastWords(logging.ERROR))
    os.environ[DISABLE] = "0"
    trainfix.apply()
    if patches:
        trainfix.apply(*patches)


@contextlib.contextmanager
def _types_summed() -> Iterator[set[Any]]:
    """Those of the tensors that the ranks reduce."""
    types = set()

    def noted(collective: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        types.add(tensor.dtype)
        return collective(tensor, *args, **kwargs)

    with contextlib.ExitStack() as undo:
        for name in ("all_reduce", "reduce"):
            spy = functools.partial(noted, getattr(torch.distributed, name))
            undo.enter_context(mock.patch.object(torch.distributed, name, spy))
        yield types


def prepare(framework: str) -> None:
    """The slow imports, once before the ranks are forked."""
    warnings.simplefilter("ignore")
    startup.prepare()
    if framework != DEEPSPEED:
        importlib.import_module(f"tools.loops.inside.{framework}_loop")
    gc.freeze()


def serve(rank: Rank, patches: Sequence[str], joins: bool) -> Callable[[Any], Any]:
    os.environ.update(gpus.only_the_first(rank.world_size))
    if joins:
        startup.join(rank)
    numbers = itertools.count()

    def run(request: Any) -> dict[str, Any]:
        loop, folder = Loop.parse(request["loop"]), rank.scratch / str(next(numbers))

        def apply_late() -> None:
            if request["applies_late"]:
                apply(patches)
            if request["off"]:
                trainfix.revert(request["off"])

        if not request["applies_late"]:
            apply_late()
        _triggers.clear()
        answer: dict[str, Any] = {"sent_fp16": False}
        try:
            script, trainee = _classes(loop.job.framework)
            with _types_summed() as types:
                readings = script(
                    loop.job, schedule(loop), trainee, [rank.number], folder, apply_late
                ).run()
            answer.update(readings=judge.encode(readings), sent_fp16=torch.float16 in types)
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
