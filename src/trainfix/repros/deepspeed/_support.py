"""Which DeepSpeed releases can run a set-up at all. docs/sweep.md lists what the others do."""

from __future__ import annotations

from trainfix.core.gate import Gate, release_of, releases
from trainfix.repros.deepspeed._setup import Setup

STEPS_AT_START = releases("deepspeed", fixed="0.13.2")  # ZeRO, and BF16_Optimizer


def able_to_run(setup: Setup) -> Gate:
    """Those that have every feature that it uses, and do not crash on one for any model."""
    frozen = setup.weights in ("frozen", "integer") or setup.groups.startswith("frozen")
    uses_since = {
        "0.3.1": True,
        "0.4.0": setup.stage > 0,  # before, ZeRO took only fp16
        "0.5.1": setup.scheduler == "factory",
        "0.5.8": setup.loop == "manual",
        "0.6.1": setup.stage > 0 and (frozen or (setup.stage == 1 and setup.offload)),
        "0.6.4": setup.stage == 3,
        "0.6.7": setup.weights == "integer",
        "0.7.0": setup.loop == "trainer",
        "0.7.6": setup.precision.startswith("bf16"),
        "0.7.7": setup.precision.startswith("bf16") and setup.stage > 0,
        "0.8.0": setup.stage == 3 and frozen,
        "0.8.3": setup.precision.endswith("sum") and setup.stage > 0,
        "0.9.1": frozen and setup.precision.startswith("bf16"),
        "0.10.0": setup.stage == 0 and setup.weights == "integer",
        "0.10.1": setup.precision.endswith("sum") and not _has_bf16_optimizer(setup),
        "0.11.1": setup.stage == 1 and _has_bf16_optimizer(setup) and setup.resume,
        "0.12.3": setup.scheduler == "WarmupCosineLR"
        or (setup.stage, setup.weights) == (3, "integer"),
        "0.18.3": setup.loop.startswith("tensor"),
    }
    first = max((release for release, used in uses_since.items() if used), key=release_of)
    able = releases("deepspeed", since=first)
    if setup.stage == 2 and setup.offload:
        able &= _all_but(since="0.10.1", fixed="0.10.2")
    if _has_bf16_optimizer(setup):
        able &= _all_but(since="0.14.1", fixed="0.14.4")
    if _has_bf16_optimizer(setup) and setup.resume:
        able &= _all_but(since="0.10.1", fixed="0.11.1")
    return able


def avoids_startup_step(setup: Setup) -> bool:
    """Whether to train so that a step on zero gradients at start-up changes nothing.

    Weight decay begins after it, and Adam keeps no averages. So no other patch's proof needs
    `deepspeed-zero-startup-step`.
    """
    steps = setup.stage > 0 or _has_bf16_optimizer(setup)
    return steps and not setup.startup_step and STEPS_AT_START.covers_installed()


def _has_bf16_optimizer(setup: Setup) -> bool:
    """On the releases before 0.17.6."""
    sums_apart = setup.stage == 1 and setup.precision.endswith("sum") and not setup.offload
    return setup.precision.startswith("bf16") and (setup.stage == 0 or sums_apart)


def _all_but(since: str, fixed: str) -> Gate:
    return releases("deepspeed", fixed=since) | releases("deepspeed", since=fixed)
