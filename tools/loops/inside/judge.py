"""Hold what a run read to what the same loop reads in plain PyTorch."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, Mapping

import torch

from tools.loops.inside.model import Model
from tools.loops.inside.plain import Plain
from tools.loops.inside.script import FINAL, Script
from tools.loops.loop import Loop
from tools.loops.schedule import schedule
from tools.loops.verdicts import NOT_FINITE
from trainfix.repros import training
from trainfix.repros.jobs.deepspeed.reference import tolerance
from trainfix.repros.kit.reproducer import Wrong, require
from trainfix.repros.training import Weights


def encode(readings: Mapping[str, Weights]) -> dict[str, Any]:
    """As JSON, with every bit."""
    return {
        name: {key: value.tolist() for key, value in values.items()}
        for name, values in readings.items()
    }


def differences(spelled: str, readings: Mapping[str, Any]) -> dict[str, str]:
    """For each wrong reading, what is wrong with it."""
    job, found = Loop.parse(spelled).job, {}
    start = training.weights_of(Model(job))
    for name, want in _plainly(spelled).items():
        got = {key: torch.tensor(values) for key, values in readings[name].items()}
        origin = (
            start if name.startswith(FINAL) else {key: tensor * 0 for key, tensor in want.items()}
        )
        try:
            _require_same(got, want, origin, tolerance(job))
        except Wrong as wrong:
            found[name] = str(wrong)
    return found


def _require_same(got: Weights, want: Weights, origin: Weights, share: float) -> None:
    require(got, "the model's weights are not the optimizer's, rounded")
    # A gradient that has overflowed has no right value.
    lost = {key for key, tensor in want.items() if not torch.isfinite(tensor).all()}
    got, want = (
        {key: tensors[key] for key in tensors if key not in lost} for tensors in (got, want)
    )
    for key in sorted(want.keys() & got.keys()):
        require(got[key].shape == want[key].shape, f"{key} has the shape {tuple(got[key].shape)}")
        require(torch.isfinite(got[key]).all(), f"{key} {NOT_FINITE}")
    training.require_same_update(got, want, origin, share)


@functools.lru_cache(maxsize=1)
def _plainly(spelled: str) -> dict[str, Weights]:
    loop = Loop.parse(spelled)
    return Script(loop.job, schedule(loop), Plain, range(loop.job.ranks), Path()).run()
