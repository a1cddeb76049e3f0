"""Hold what a run read to what the same loop reads in plain PyTorch."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, Mapping

import torch

from tools.loops.inside.model import Model
from tools.loops.inside.plain import Plain
from tools.loops.inside.script import FINAL, MASTERS, Script
from tools.loops.loop import Loop
from tools.loops.setups import Setup
from trainfix.repros import training
from trainfix.repros.kit.reproducer import Wrong, releases
from trainfix.repros.training import Weights

# Shares of a weight's update, or of a value read, by the coarsest type that a gradient takes.
TOLERANCES = {"fp32": 1e-4, "fp16": 3e-3, "bf16": 2e-2}
REDUCES_IN_FP16 = releases("deepspeed", since="0.5.8", fixed="0.9.0")  # by default, under ZeRO


def encode(readings: Mapping[str, Weights]) -> dict[str, Any]:
    """As JSON, with every bit."""
    return {
        name: {key: [str(one.dtype).split(".")[1], one.tolist()] for key, one in values.items()}
        for name, values in readings.items()
    }


def differences(spelled: str, readings: Mapping[str, Any]) -> dict[str, str]:
    """For each wrong reading, what is wrong with it."""
    setup = Loop.parse(spelled).setup
    expected, start = _plainly(spelled), training.weights_of(Model(setup))
    missing = expected.keys() - readings.keys()
    found = {name: "it is missing" for name in missing if MASTERS not in name}
    for name, values in readings.items():
        got = {
            key: torch.tensor(v, dtype=getattr(torch, kind)) for key, (kind, v) in values.items()
        }
        want = {key: expected[name][key] for key in (got if MASTERS in name else expected[name])}
        if not all(torch.isfinite(one).all() for one in want.values()):
            continue  # a gradient read after an overflow has no right value
        origin = start if name.startswith(FINAL) else {key: one * 0 for key, one in want.items()}
        try:
            _require_same(got, want, origin, _tolerance(setup))
        except Wrong as wrong:
            found[name] = str(wrong)
    return found


def _require_same(got: Weights, want: Weights, origin: Weights, tolerance: float) -> None:
    for key in want.keys() & got.keys():
        if got[key].shape != want[key].shape:
            raise Wrong(f"{key} has the shape {tuple(got[key].shape)}")
    training.require_same_update(got, want, origin, tolerance)


@functools.lru_cache(maxsize=1)
def _plainly(spelled: str) -> dict[str, Weights]:
    loop = Loop.parse(spelled)
    return Script(loop, Plain, range(loop.setup.ranks), Path()).run()


def _tolerance(setup: Setup) -> float:
    through_fp16 = setup.stage > 0 and not setup.is_half and REDUCES_IN_FP16.covers_installed()
    return TOLERANCES["fp16" if through_fp16 else setup.precision[:4]]
