"""The jobs that the grid runs on a release."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from tools.grid import pairwise
from trainfix.core.gate import release_of
from trainfix.repros.jobs.deepspeed.support import able_to_run
from trainfix.repros.jobs.job import VALUES, Job, Precision, deepspeed_job


def _values(field: str, *left_out: object) -> list[Any]:
    return [value for value in VALUES[field] if value not in left_out]


CHOICES: dict[str, list[Any]] = {
    "stage": _values("stage"),
    "ranks": [2, 3],
    "accumulation": [1, 2, 5],
    "precision": _values("precision", "fp64", "fp16-fp32-sum"),
    "offload": _values("offload"),
    "clipping": _values("clipping"),
    "contiguous": _values("contiguous", None),
    "overlap": _values("overlap", None),
    "bucket": [150, 40],  # two layers, and less than one
    "optimizer": ["momentum", "adamw"],
    "scheduler": ["none", "lambda", "factory", "WarmupLR", "WarmupCosineLR"],
    "groups": _values("groups", "one", "trainable", "frozen-outside"),
    "weights": _values(
        "weights", "unused", "skipped-by-rank", "swapped-by-rank", "reordered-by-rank"
    ),
    "output": _values("output", "reused-layer"),
    "loop": [
        "engine",
        "trainer",
        "manual",
        "repeated",
        "forwards-first",
        "tensor",
        "tensor-forwards-first",
    ],
    "resume": [None, "step"],
}
_BF16: list[Precision] = ["bf16", "bf16-fp32-sum"]
# Each of these runs other code in DeepSpeed, so each is tried with the hardest kind of model.
PATHS = [
    deepspeed_job(
        stage=stage, precision=precision, offload=offload, accumulation=5, weights="conditional"
    )
    for stage, precision, offload in itertools.product(CHOICES["stage"], _BF16, CHOICES["offload"])
]
# Faults that take more than a pair of values to show.
KEPT = [
    deepspeed_job(stage=1, precision="fp16-fp32-sum", accumulation=2, loop="forwards-first"),
    deepspeed_job(stage=2, precision="fp16", accumulation=2, overflow=True),
    deepspeed_job(
        stage=2,
        precision="fp16",
        accumulation=2,
        overflow=True,
        offload=True,
        weights="conditional",
    ),
    deepspeed_job(
        stage=3,
        precision="fp16",
        accumulation=2,
        overflow=True,
        offload=True,
        weights="conditional",
    ),
    deepspeed_job(stage=0, precision="bf16", weights="frozen", groups="one", resume="step"),
    deepspeed_job(stage=1, precision="bf16-fp32-sum", offload=True, overlap=True),
    deepspeed_job(stage=1, overlap=True, accumulation=5, weights="conditional"),
    deepspeed_job(stage=1, ranks=3, weights="skipped-by-rank"),
    deepspeed_job(stage=2, ranks=3, weights="zero-size", precision="bf16"),
    deepspeed_job(stage=3, accumulation=2, output="tuple", loop="tensor"),
    deepspeed_job(stage=3, accumulation=2, loop="forwards-first"),
    deepspeed_job(accumulation=2, output="side-loss", loop="tensor"),
    deepspeed_job(stage=2, optimizer="fused-adamw", precision="bf16", resume="step"),
    deepspeed_job(stage=3, optimizer="fused-sgd", accumulation=2, clipping=True),
    # The default patches refuse these.
    deepspeed_job(stage=2, weights="swapped-by-rank"),
    deepspeed_job(stage=3, weights="swapped-by-rank"),
]


def supported(row: pairwise.Row, release: str) -> bool:
    """False for what this release lacks, or refuses with an error that says so."""
    number = release_of(release)
    stage, precision = row.get("stage"), row.get("precision")
    if not all(_has(release, field, value) for field, value in row.items()):
        return False
    if row.get("loop", "").startswith("tensor"):
        unsharded = stage == 0 or (
            (stage, precision) == (1, "bf16-fp32-sum") and number < (0, 18, 5)
        )
        if unsharded:
            return False
    if stage == 0:
        return not row.get("offload") and (precision != "bf16-fp32-sum" or number < (0, 18, 5))
    return True


@functools.lru_cache(maxsize=None)
def _has(release: str, field: str, value: Any) -> bool:
    return any(
        _runs(deepspeed_job(**{"stage": stage, field: value}), release)
        for stage in CHOICES["stage"]
    )


def _runs(job: Job, release: str) -> bool:
    """With a new enough torch: a case is left out where the stack's is too old."""
    return able_to_run(job).covers({"deepspeed": release, "torch": "99"})


def coverable(row: pairwise.Row, release: str) -> bool:
    """This one pair is left to its own job in KEPT."""
    return supported(row, release) and (row.get("loop"), row.get("output")) != (
        "tensor",
        "side-loss",
    )


def jobs(release: str, seed: int = 0) -> list[Job]:
    rows = pairwise.cover(CHOICES, lambda row: coverable(row, release), seed)
    named = [job for job in (*PATHS, *KEPT) if supported(job._asdict(), release)]
    chosen = dict.fromkeys([*(deepspeed_job(**row) for row in rows), *named])
    return [job for job in chosen if _runs(job, release)]  # before 0.14.4, some mixes do not
