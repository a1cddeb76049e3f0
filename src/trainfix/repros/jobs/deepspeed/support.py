"""Which DeepSpeed releases can run a job at all. docs/sweep.md lists what the others do."""

from __future__ import annotations

from trainfix.core.gate import Gate, release_of, releases
from trainfix.repros.jobs.job import Job

STEPS_AT_START = releases("deepspeed", fixed="0.13.2")  # ZeRO, and BF16_Optimizer
_FROZEN_GROUPS = ("frozen-first", "frozen-middle", "frozen-last")


def able_to_run(job: Job) -> Gate:
    """Those that have every feature that it uses, and do not crash on one for any model."""
    frozen = job.weights in ("frozen", "integer") or job.groups in _FROZEN_GROUPS
    uses_since = {
        "0.3.1": True,
        "0.4.0": job.stage > 0,  # before, ZeRO took only fp16
        "0.5.1": job.scheduler == "factory",
        "0.5.8": job.loop in ("marked", "manual"),
        "0.6.1": job.stage > 0 and (frozen or (job.stage == 1 and job.offload)),
        "0.6.4": job.stage == 3,
        "0.6.7": job.weights == "integer",
        "0.7.0": job.loop == "trainer",
        "0.7.6": job.precision.startswith("bf16"),
        "0.7.7": job.precision.startswith("bf16") and job.stage > 0,
        "0.8.0": job.stage == 3 and frozen,
        "0.8.3": job.precision.endswith("sum") and job.stage > 0,
        "0.9.1": frozen and job.precision.startswith("bf16"),
        "0.10.0": job.stage == 0 and job.weights == "integer",
        "0.10.1": job.precision.endswith("sum") and not _has_bf16_optimizer(job),
        "0.11.1": job.stage == 1 and _has_bf16_optimizer(job) and job.resume,
        "0.12.3": job.scheduler == "WarmupCosineLR" or (job.stage, job.weights) == (3, "integer"),
        "0.16.0": job.loop == "no-sync" and job.framework == "deepspeed",
        "0.18.3": job.loop.startswith("tensor"),
    }
    first = max((release for release, used in uses_since.items() if used), key=release_of)
    able = releases("deepspeed", since=first)
    if job.optimizer.startswith("fused"):
        able &= releases("torch", since="2.4")  # it is built while the weights are on the host
    if job.stage == 2 and job.offload:
        able &= _all_but(since="0.10.1", fixed="0.10.2")
    if _has_bf16_optimizer(job):
        able &= _all_but(since="0.14.1", fixed="0.14.4")
    if _has_bf16_optimizer(job) and job.resume:
        able &= _all_but(since="0.10.1", fixed="0.11.1")
    return able


def avoids_startup_step(job: Job) -> bool:
    """Whether to train so that a step on zero gradients at start-up changes nothing.

    Weight decay begins after it, and Adam keeps no averages. So no other patch's proof needs
    `deepspeed-zero-startup-step`.
    """
    steps = job.stage > 0 or _has_bf16_optimizer(job)
    return steps and not job.startup_step and STEPS_AT_START.covers_installed()


def _has_bf16_optimizer(job: Job) -> bool:
    """On the releases before 0.17.6."""
    sums_apart = job.stage == 1 and job.precision.endswith("sum") and not job.offload
    return job.precision.startswith("bf16") and (job.stage == 0 or sums_apart)


def _all_but(since: str, fixed: str) -> Gate:
    return releases("deepspeed", fixed=since) | releases("deepspeed", since=fixed)
