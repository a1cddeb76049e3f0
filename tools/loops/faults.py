"""Control runs, which show whether a fault of upstream's is behind an apparent violation."""

from __future__ import annotations

import collections
import functools
import itertools
from typing import Any, Callable, Mapping

from tools.loops.loop import Loop, Operation
from tools.loops.setups import Release, plainer
from tools.loops.verdicts import Trial
from trainfix.core.faults import known_faults
from trainfix.patches.deepspeed import zero_frozen_decay
from trainfix.repros.kit.outcome import RIGHT, SILENT

UNLISTED = "a fault that a plainer set-up has unpatched"


def _with(loop: Loop, applies: object, **changes: Any) -> Loop:
    return loop._replace(setup=loop.setup._replace(**changes)) if applies else loop


def _replaced(loop: Loop, instead: Callable[[Operation], Operation | None]) -> Loop:
    kept = tuple(filter(None, map(instead, loop.operations)))
    return Loop(loop.setup, kept or (Operation("step"),))


def _without_frozen_decay(loop: Loop) -> Loop:
    return _with(loop, "frozen" in (loop.setup.weights, loop.setup.groups), decay=False)


def _without_side_loss(loop: Loop) -> Loop:
    meets = loop.setup.output == "side-loss" and loop.setup.accumulation > 1
    return _with(loop, meets and "tensor" in str(loop), output="logits")


def _without_sticky_option(loop: Loop) -> Loop:
    return _with(loop, loop.setup.style == "prescaled" and "tensor" in str(loop), style="marked")


def _without_discards(loop: Loop) -> Loop:
    def instead(one: Operation) -> Operation | None:
        if one.name == "discard-and-go-on":
            return Operation("batch")
        if one.arguments.get("role") == "critic":
            return Operation.of(one.name, {"role": "reward"})
        return None if one.name in ("discard", "zero-grad") else one

    return _replaced(loop, instead) if loop.setup.stage else loop


def _without_partial_resume(loop: Loop) -> Loop:
    def instead(one: Operation) -> Operation:
        partial = one.arguments.get("part") == "no-optimizer"
        return Operation.of(one.name, {**one.arguments, "part": "all"}) if partial else one

    return _replaced(loop, instead) if loop.setup.scheduler == "warmup" else loop


def _without_divided_slopes(loop: Loop) -> Loop:
    def instead(one: Operation) -> Operation | None:
        return {"penalty": Operation("batch"), "autograd-grad": None}.get(one.name, one)

    return _replaced(loop, instead) if loop.setup.accumulation > 1 else loop


def _without_mean_loss_func(loop: Loop) -> Loop:
    return _with(loop, loop.setup.loss == "func-mean", loss="func-count")


# Where what the default patches leave wrong is met: the known faults, and an opt-in patch's bug.
GATES = {
    **{fault.id: fault.affects for fault in known_faults()},
    zero_frozen_decay.patch.id: zero_frozen_decay.patch.affects,
}
# By the id of one of those: the same loop, without what makes it meet that fault.
WITHOUT: Mapping[str, Callable[[Loop], Loop]] = {
    "deepspeed-tensor-backward-side-loss": _without_side_loss,
    "deepspeed-scale-wrt-gas-sticks": _without_sticky_option,
    "deepspeed-warmup-resume-rate": _without_partial_resume,
    "deepspeed-zero-discarded-grads": _without_discards,
    "deepspeed-zero-frozen-decay": _without_frozen_decay,
    "deepspeed-autograd-grad-divided": _without_divided_slopes,
    "transformers-mean-loss-func": _without_mean_loss_func,
}


def blame(loop: Loop, trial: Trial, release: Release, try_loop: Callable[[Loop], Trial]) -> str:
    """The fewest known faults without whose ingredients the patched loop is right, or nothing.

    Failing that, UNLISTED: the same training, asked for in a plainer way, is wrong unpatched,
    and gives the very same bits patched.
    """
    # Another library's version is not known here, and counts as its newest.
    versions = collections.defaultdict(str, deepspeed=".".join(map(str, release)))
    gated = {name for name in WITHOUT if GATES[name].covers(versions)}
    suspects = [name for name in WITHOUT if name in gated and WITHOUT[name](loop) != loop]
    for count in range(1, len(suspects) + 1):
        for names in itertools.combinations(suspects, count):
            control = functools.reduce(lambda rest, name: WITHOUT[name](rest), names, loop)
            if try_loop(control).patched.verdict == RIGHT:
                return " and ".join(names)
    plainest = plainer(loop.setup)
    setups = dict.fromkeys([plainest._replace(backward=loop.setup.backward), plainest])
    unbroken = _replaced(loop, lambda one: None if one.name == "load" else one)
    for control in [*(Loop(setup, loop.operations) for setup in setups), unbroken]:
        if control != loop:
            seen = try_loop(control)
            if seen.unpatched.verdict == SILENT and _bits(seen) == _bits(trial):
                return UNLISTED
    return ""


def _bits(trial: Trial) -> list[Any]:
    """Without the readings' names, which count the operations before them."""
    return list(trial.patched.readings.values())


def is_hidden_by_clipping(loop: Loop, trial: Trial, try_loop: Callable[[Loop], Trial]) -> bool:
    """Clipping scales away a gradient's wrong size. Unclipped, the same patches must cure it."""
    if not (loop.setup.clipping and trial.patched.corrected):
        return False
    seen = try_loop(_with(loop, True, clipping=False))
    same_patches = set(trial.patched.corrected) <= set(seen.patched.corrected)
    return seen.unpatched.verdict == SILENT and seen.finding == "cured" and same_patches
