"""One way to train. Reproducers, grids, loops and tests choose these, and a driver runs them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from typing import Literal
else:

    class Literal:
        """Python 3.7 has none. This one gives its values, so mypy and `Job` read one list."""

        def __class_getitem__(cls, values):
            return values


STEPS = 4
CLIP_NORM = 0.3  # below every gradient norm of these runs

Framework = Literal["deepspeed", "accelerate", "trainer", "trl", "lightning"]
# "found" is a GPU for each rank where there are enough, and else the CPU.
Device = Literal["found", "cpu", "data-parallel", "device-map"]
# "-fp32-sum" accumulates in float32. Without DeepSpeed, fp16 is autocast with a GradScaler.
Precision = Literal["fp32", "fp64", "bf16", "bf16-fp32-sum", "fp16", "fp16-fp32-sum"]
Resume = Literal[None, "step", "epoch"]  # from a checkpoint inside an epoch, or at the end of one
Optimizer = Literal["sgd", "momentum", "adamw", "fused-sgd", "fused-adamw"]
# fmt: off
Scheduler = Literal[
    "none", "linear", "step", "epoch", "plateau", "lambda", "factory", "WarmupLR", "WarmupCosineLR",
]
Groups = Literal[
    "one", "two", "trainable", "frozen-outside",
    "empty-first", "empty-middle", "empty-last", "frozen-first", "frozen-middle", "frozen-last",
]

Architecture = Literal["layers", "llama", "gpt2", "t5", "classifier", "masked", "llava"]
Weights = Literal[
    "plain", "tied", "shared", "frozen", "integer", "zero-size", "conditional", "recomputed",
    "unused", "skipped-by-rank", "swapped-by-rank", "reordered-by-rank",
]
Output = Literal["loss", "tuple", "dict", "logits", "halves", "side-loss", "reused-layer"]

Rows = Literal["even", "uneven", "unmasked"]  # the last are uneven, with a label at every token
Order = Literal["fixed", "sampler", "random", "by-length"]  # "sampler" shuffles by the epoch
Validation = Literal["none", "epoch", "mid-epoch"]

# Who computes it: the model, a `compute_loss_func`, or a `compute_loss` method. A "count" divides a
# sum by num_items_in_batch, and "dropped" is given that and ignores it. "divided" divides a mean by
# the accumulation steps, and "constant" by a copy of them. "old" has the signature of 4.45.
Loss = Literal[
    "model", "smoothed", "count-model", "dropped-model", "constant-model", "mean-func",
    "count-func", "old-method", "mean-method", "count-method", "divided-method", "constant-method",
    "super-method",
]
Formula = Literal["mean", "masked", "sum", "terms", "halves", "heads", "tasks"]
# What a subclass's `training_step` does around Trainer's. The cure divides the gradients.
Override = Literal["none", "passes-on", "second-backward", "own-cure"]
Objective = Literal["SFT", "DPO", "GRPO", "Reward", "ORPO", "CPO", "GKD"]

Loop = Literal[  # deepspeed/stepping.py explains them
    "engine", "marked", "trainer", "manual", "repeated", "no-sync", "forwards-first", "tensor",
    "tensor-marked", "tensor-manual", "tensor-repeated", "tensor-no-sync", "tensor-forwards-first",
]
# fmt: on
Prefetch = Literal["bucket", "auto", None]  # "auto" is for accelerate or Trainer to fill in
Writer = Literal["torch", "fast", "decoupled"]


class _Fields(NamedTuple):
    framework: Framework
    device: Device = "found"
    ranks: int = 1
    accumulation: int = 1
    precision: Precision = "fp32"
    overflow: bool = False  # fp16 overflows in the second step, which is therefore skipped
    resume: Resume = None
    # The optimizer.
    optimizer: Optimizer = "sgd"
    scheduler: Scheduler = "none"
    groups: Groups = "one"
    decay: bool = False  # of the first group's weights
    clipping: bool = False
    clips_at_once: bool = False  # else a generated loop's first gradient is too small to clip
    # The model.
    model: Architecture = "layers"
    weights: Weights = "plain"
    output: Output = "loss"
    lora: bool = False
    checkpointing: bool = False
    # The data.
    batch: int = 1
    rows: Rows = "even"
    order: Order = "fixed"
    short_last_window: bool = False
    pads_with_eos: bool = False
    workers: int = 0
    validation: Validation = "none"
    # The loss, under Trainer and under TRL.
    loss: Loss = "model"
    formula: Formula = "mean"
    override: Override = "none"
    objective: Objective = "SFT"
    # DeepSpeed. None leaves an option to it, whose default depends on the stage and the release.
    deepspeed: bool = False
    stage: int = 0
    offload: bool = False
    contiguous: bool | None = True
    overlap: bool | None = False
    bucket: int = 150  # elements; a layer has 64
    prefetch: int | Prefetch = "bucket"  # elements, under ZeRO-3
    round_robin: bool = False
    loop: Loop = "engine"
    startup_step: bool = False  # do not avoid this known fault: see `avoids_startup_step`
    writer: Writer = "torch"  # of checkpoints
    universal: bool = False  # load universal checkpoints


_COUNTS = ("ranks", "accumulation", "batch", "workers", "bucket", "prefetch")  # positive integers
VALUES: dict[str, Any] = {
    **{field: (False, True) for field, usual in _Fields._field_defaults.items() if usual is False},
    "framework": Framework,
    "device": Device,
    "precision": Precision,
    "resume": Resume,
    "optimizer": Optimizer,
    "scheduler": Scheduler,
    "groups": Groups,
    "model": Architecture,
    "weights": Weights,
    "output": Output,
    "rows": Rows,
    "order": Order,
    "workers": (0,),
    "validation": Validation,
    "loss": Loss,
    "formula": Formula,
    "override": Override,
    "objective": Objective,
    "stage": (0, 1, 2, 3),
    "contiguous": (True, False, None),
    "overlap": (False, True, None),
    "prefetch": Prefetch,
    "loop": Loop,
    "writer": Writer,
}


class Job(_Fields):
    """A misspelt field or value fails where it is written. A driver refuses what it cannot do."""

    __slots__ = ()

    if not TYPE_CHECKING:  # mypy keeps the fields' own signatures

        def __new__(cls, *values, **named):
            return cls._make(_Fields(*values, **named))

        @classmethod
        def _make(cls, values):  # `_replace` comes here, and not to `__new__`
            job = super()._make(values)
            for field, value in zip(cls._fields, job):
                _require_allowed(field, value)
            return job

    def __str__(self) -> str:
        """ZeRO's stage, and whatever differs from its framework's usual job."""
        named = {**({"stage": self.stage} if self.deepspeed else {}), **self.changes()}
        return " ".join(f"{field}={value}" for field, value in named.items()) or "as usual"

    def changes(self) -> dict[str, Any]:
        usual = _USUAL.get(self.framework) or Job(self.framework)
        pairs = zip(self._fields, self, usual)
        return {field: value for field, value, default in pairs if value != default}

    def require_only(self, *fields: str) -> None:
        """For a driver: a field that it would ignore must not pass for tested."""
        ignored = self.changes().keys() - {"device", "ranks", *fields}
        if ignored:
            raise ValueError(f"the {self.framework} driver would ignore {sorted(ignored)}")

    @property
    def is_fp16(self) -> bool:
        return self.precision.startswith("fp16")

    @property
    def is_half(self) -> bool:
        return self.is_fp16 or self.precision.startswith("bf16")

    @property
    def gpus(self) -> int | None:
        """As `Reproducer.case` takes it."""
        return {"found": None, "cpu": 0}.get(self.device, 2)


def _require_allowed(field: str, value: object) -> None:
    listed = VALUES.get(field, ())
    is_count = field in _COUNTS and type(value) is int and value > 0
    if not is_count and not any(type(value) is type(known) and value == known for known in listed):
        allowed = ["a positive integer"] * (field in _COUNTS) + list(map(repr, listed))
        raise ValueError(f"a job's {field} cannot be {value!r}; it takes {', '.join(allowed)}")


deepspeed_job = partial(
    Job,
    framework="deepspeed",
    deepspeed=True,
    stage=2,
    ranks=2,
    optimizer="momentum",
    groups="two",
    decay=True,
)
trainer_job = partial(Job, framework="trainer", model="llama")
trl_job = partial(Job, framework="trl", model="llama")
lightning_job = partial(Job, framework="lightning", optimizer="momentum")
_USUAL = {
    job.framework: job for job in (deepspeed_job(), trainer_job(), trl_job(), lightning_job())
}

# For a bug that lies in the model or the caller: DeepSpeed's own options, and the simplest step.
STOCK = deepspeed_job(
    contiguous=None,
    overlap=None,
    bucket=1000,
    prefetch=None,
    optimizer="sgd",
    groups="trainable",
    decay=False,
)
