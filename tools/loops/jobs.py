"""The jobs that generated loops train."""

from __future__ import annotations

from typing import Any, Tuple

from trainfix.repros.jobs.deepspeed.support import able_to_run
from trainfix.repros.jobs.job import Job

Release = Tuple[int, ...]  # of DeepSpeed
FRAMEWORKS = DEEPSPEED, ACCELERATE, TRAINER = "deepspeed", "accelerate", "trainer"
# A loop spells what differs from this, and shrinking moves towards it.
SIMPLEST = Job("deepspeed", deepspeed=True, bucket=1000)

# Each field's values, and how often the generator picks them.
CHOICES: dict[str, dict[Any, float]] = {
    "framework": dict.fromkeys(FRAMEWORKS, 1),
    "deepspeed": {True: 5, False: 1},
    "stage": {0: 2, 1: 3, 2: 3, 3: 2},
    "ranks": {1: 5, 2: 4, 3: 1},
    "accumulation": {1: 5, 2: 4, 3: 2},
    "loop": {
        "engine": 8,
        "marked": 1.5,
        "trainer": 1,
        "manual": 1,
        "repeated": 1,
        "no-sync": 1.5,
        "tensor": 3,
        "tensor-marked": 0.5,
        "tensor-manual": 0.4,
        "tensor-repeated": 0.4,
        "tensor-no-sync": 0.5,
    },
    "precision": {"fp32": 12, "bf16": 3, "fp16": 2, "bf16-fp32-sum": 1.5, "fp16-fp32-sum": 0.5},
    "offload": {False: 2, True: 1},
    "overlap": {False: 3, True: 1},
    "contiguous": {True: 4, False: 1},
    "bucket": {1000: 2, 150: 2, 50: 1},
    "clipping": {False: 4, True: 1},
    "optimizer": {"sgd": 1, "momentum": 1},
    "decay": {False: 6, True: 1},
    "scheduler": {"none": 6, "lambda": 1, "WarmupLR": 1},
    "groups": {"one": 12, "two": 10, "empty-middle": 1, "frozen-middle": 1, "frozen-outside": 1},
    "weights": {"plain": 10, "unused": 3, "tied": 1, "shared": 1, "frozen": 1, "recomputed": 1},
    "output": {"loss": 6, "logits": 2, "tuple": 1, "dict": 1, "side-loss": 1},
    "loss": {
        "model": 1,
        "count-model": 2,
        "dropped-model": 3,
        "constant-model": 1,
        "mean-func": 1,
        "count-func": 1,
        "mean-method": 1,
        "count-method": 1,
        "divided-method": 1,
        "constant-method": 1,
        "super-method": 1,
        "old-method": 2,
    },
    # See `objective` in inside/model.py.
    "formula": {"mean": 2, "masked": 1, "sum": 1, "terms": 1, "halves": 1, "heads": 2, "tasks": 2},
    "override": {"none": 3, "passes-on": 1, "second-backward": 2, "own-cure": 2},
    "clips_at_once": {False: 1, True: 2},
}
# Under Trainer the user's loss is what is searched, and that needs accumulation.
FOR_TRAINER: dict[str, dict[Any, float]] = {
    "deepspeed": {True: 1, False: 1},
    "accumulation": {1: 1, 2: 4, 3: 3},
    "clipping": {False: 1, True: 1},
}
OF_THE_USERS_LOSS = {"formula", "override", "clips_at_once"}
_OF_THE_ENGINE = {"stage", "ranks", "precision", "offload", "overlap", "contiguous", "bucket"}


def changes(job: Job) -> dict[str, Any]:
    """The fields that differ from the simplest job's."""
    values = {field: getattr(job, field) for field in CHOICES}
    return {field: value for field, value in values.items() if value != getattr(SIMPLEST, field)}


def keeps_torch_grads(job: Job) -> bool:
    """Whether the user's optimizer steps the model's own weights, on their `.grad`."""
    return job.stage == 0 and not job.is_half


def moves_without_gradient(job: Job) -> bool:
    return job.optimizer == "momentum" or job.decay


def fits(job: Job, release: Release) -> bool:
    """Whether it means something, and this release has the features that it uses."""
    version = ".".join(map(str, release))
    return _means_something(job) and able_to_run(job).covers({"deepspeed": version})


def _means_something(job: Job) -> bool:
    changed = changes(job).keys()
    by_tensor = job.loop.startswith("tensor")
    senseless = [
        job.stage == 0 and changed & {"offload", "overlap", "contiguous", "bucket"},
        job.stage == 0 and (job.precision.endswith("sum") or by_tensor),
        not job.deepspeed and (job.framework == DEEPSPEED or changed & _OF_THE_ENGINE),
        job.framework != TRAINER and changed & {"loss", *OF_THE_USERS_LOSS},
        job.clips_at_once and not job.clipping,
        job.deepspeed and job.override in ("second-backward", "own-cure"),
        job.loss == "old-method" and job.override == "own-cure",  # 4.45 had nothing to cure
        job.framework == TRAINER and changed & {"loop", "output", "precision"},
        job.framework != DEEPSPEED and (by_tensor or job.is_fp16),
        job.framework == TRAINER and job.scheduler == "WarmupLR",
        job.framework == ACCELERATE and "scheduler" in changed,
        job.framework == ACCELERATE and job.loop not in ("engine", "repeated", "no-sync"),
        job.framework == DEEPSPEED and job.loop.endswith("no-sync") and job.stage > 1,
    ]
    return not any(senseless)
