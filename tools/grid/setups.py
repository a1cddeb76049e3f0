"""The set-ups that the grid runs on a release."""

import functools
import itertools

from tools.grid import pairwise
from trainfix.core.gate import release_of
from trainfix.repros.deepspeed._setup import Setup
from trainfix.repros.deepspeed._support import able_to_run

IDLE_GROUPS = [f"{kind}-{at}" for kind in ("empty", "frozen") for at in ("first", "middle", "last")]
CHOICES = {
    "stage": [0, 1, 2, 3],
    "ranks": [2, 3],
    "accumulation": [1, 2, 5],
    "precision": ["fp32", "bf16", "bf16-fp32-sum", "fp16"],
    "offload": [False, True],
    "clipping": [False, True],
    "contiguous": [True, False],
    "overlap": [False, True],
    "bucket": [150, 40],  # two layers, and less than one
    "optimizer": ["sgd", "adamw"],
    "scheduler": ["none", "lambda", "factory", "WarmupLR", "WarmupCosineLR"],
    "groups": ["two", *IDLE_GROUPS],
    "weights": [
        "plain",
        "tied",
        "shared",
        "frozen",
        "integer",
        "zero-size",
        "conditional",
        "recomputed",
    ],
    "output": ["loss", "tuple", "dict", "logits", "halves", "side-loss"],
    "loop": [
        "engine",
        "trainer",
        "manual",
        "repeated",
        "forwards-first",
        "tensor",
        "tensor-forwards-first",
    ],
    "resume": [False, True],
}
# Each of these runs other code in DeepSpeed, so each is tried with the hardest kind of model.
PATHS = [
    Setup(stage, precision=precision, offload=offload, accumulation=5, weights="conditional")
    for stage, precision, offload in itertools.product(
        CHOICES["stage"], ["bf16", "bf16-fp32-sum"], CHOICES["offload"]
    )
]
# Faults that take more than a pair of values to show.
KEPT = [
    Setup(stage=1, precision="fp16-fp32-sum", accumulation=2, loop="forwards-first"),
    Setup(stage=2, precision="fp16", accumulation=2, overflow=True),
    Setup(
        stage=2,
        precision="fp16",
        accumulation=2,
        overflow=True,
        offload=True,
        weights="conditional",
    ),
    Setup(
        stage=3,
        precision="fp16",
        accumulation=2,
        overflow=True,
        offload=True,
        weights="conditional",
    ),
    Setup(stage=0, precision="bf16", weights="frozen", groups="one", resume=True),
    Setup(stage=1, precision="bf16-fp32-sum", offload=True, overlap=True),
    Setup(stage=1, overlap=True, accumulation=5, weights="conditional"),
    Setup(stage=1, ranks=3, weights="skipped-by-rank"),
    Setup(stage=2, ranks=3, weights="zero-size", precision="bf16"),
    Setup(stage=3, accumulation=2, output="tuple", loop="tensor"),
    Setup(stage=3, accumulation=2, loop="forwards-first"),
]
# What the default patches leave wrong, and the patch whose limits say why.
EXCEPTIONS = {
    Setup(stage=2, weights="swapped-by-rank"): "deepspeed-zero2-rank-unused",
    Setup(stage=3, weights="swapped-by-rank"): "deepspeed-zero2-rank-unused",
    Setup(accumulation=2, output="side-loss", loop="tensor"): "deepspeed-tensor-backward-scaling",
}


def supported(row, release):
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


@functools.cache
def _has(release, field, value):
    return any(_runs(Setup(**{"stage": one, field: value}), release) for one in CHOICES["stage"])


def _runs(setup, release):
    return able_to_run(setup).covers({"deepspeed": release})


def coverable(row, release):
    """A listed exception would hide any other fault in its row."""
    return supported(row, release) and (row.get("loop"), row.get("output")) != (
        "tensor",
        "side-loss",
    )


def setups(release, seed=0):
    rows = pairwise.cover(CHOICES, lambda row: coverable(row, release), seed)
    named = [one for one in (*PATHS, *KEPT, *EXCEPTIONS) if supported(one._asdict(), release)]
    chosen = dict.fromkeys([*(Setup(**row) for row in rows), *named])
    return [one for one in chosen if _runs(one, release)]  # before 0.14.4, some mixes do not
