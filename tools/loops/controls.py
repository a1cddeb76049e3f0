"""Control runs, which can account for a loop that looks harmed by trainfix."""

from __future__ import annotations

from typing import Callable

from tools.loops.loop import Loop
from tools.loops.schedule import STEP
from tools.loops.verdicts import REFUSAL, Trial
from trainfix.patches.deepspeed import rank_unused_guard, zero_fp16_communication
from trainfix.repros.kit.outcome import SILENT

UNROUNDS = zero_fp16_communication.patch.id
THROW_AWAY = ("discard", "overflow")


def is_hidden_by_clipping(loop: Loop, trial: Trial, try_loop: Callable[[Loop], Trial]) -> bool:
    """Clipping scales away a gradient's wrong size. Unclipped, the same patches must cure it."""
    if not (loop.job.clipping and trial.patched.corrected):
        return False
    seen = try_loop(loop._replace(job=loop.job._replace(clipping=False)))
    same_patches = set(trial.patched.corrected) <= set(seen.patched.corrected)
    return seen.unpatched.verdict == SILENT and seen.finding == "cured" and same_patches


def was_rounded_to_fp16(loop: Loop, trial: Trial, try_without: Callable[[str], Trial]) -> bool:
    """Only the unpatched ranks sent fp16, and with one patch off the loop keeps its bits."""
    if loop.job.is_fp16 or list(trial.patched.corrected) != [UNROUNDS]:
        return False
    if not trial.unpatched.sent_fp16 or trial.patched.sent_fp16:
        return False
    seen = try_without(UNROUNDS)
    return seen.finding == "unchanged" and seen.patched.readings == trial.unpatched.readings


def threw_the_mix_up_away(loop: Loop, trial: Trial, try_loop: Callable[[Loop], Trial]) -> bool:
    """The ranks did mix up their gradients, in a step that was dropped. Kept, it must go wrong."""
    kept = tuple(operation for operation in loop.operations if operation.name not in THROW_AWAY)
    is_guards = rank_unused_guard.patch.id in trial.patched.triggered
    if trial.patched.verdict != REFUSAL or not is_guards or kept == loop.operations:
        return False
    return try_loop(loop._replace(operations=kept)).finding == "refused"


def was_applied_too_late(loop: Loop, try_loop: Callable[[Loop], Trial]) -> bool:
    """No patch can undo what came before `apply`. Patched from the start, it must be cured."""
    others = tuple(operation for operation in loop.operations if operation.name != "apply")
    return (
        loop.applies_late
        and try_loop(loop._replace(operations=others or (STEP,))).finding == "cured"
    )
