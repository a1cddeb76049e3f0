"""One way to train under DeepSpeed. The reproducers and the grid are lists of these."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from typing import Literal
else:

    class Literal:
        """Python 3.7 has none. This one gives its values, so mypy and `Setup` read one list."""

        def __class_getitem__(cls, values):
            return values


STEPS = 4
CLIP_NORM = 0.3  # below every gradient norm of these runs

Precision = Literal["fp32", "bf16", "bf16-fp32-sum", "fp16", "fp16-fp32-sum"]
Optimizer = Literal["sgd", "adamw", "sgd-no-momentum"]
Scheduler = Literal["none", "lambda", "factory", "WarmupLR", "WarmupCosineLR"]
Prefetch = Literal["bucket", "auto", None]  # "auto" is for accelerate or Trainer to fill in
Writer = Literal["torch", "fast", "decoupled"]
# fmt: off
Groups = Literal[
    "two", "one", "undecayed", "trainable",
    "empty-first", "empty-middle", "empty-last", "frozen-first", "frozen-middle", "frozen-last",
]
Weights = Literal[
    "plain", "tied", "shared", "frozen", "integer", "zero-size", "conditional", "recomputed",
    "skipped-by-rank", "swapped-by-rank", "reordered-by-rank",
]
Output = Literal["loss", "tuple", "dict", "logits", "halves", "side-loss", "reused-layer"]
Loop = Literal[
    "engine", "trainer", "manual", "repeated", "forwards-first", "tensor", "tensor-forwards-first",
]
# fmt: on


class _Fields(NamedTuple):
    stage: int = 2
    ranks: int = 2
    accumulation: int = 1
    precision: Precision = "fp32"  # "-fp32-sum" accumulates in float32
    offload: bool = False
    clipping: bool = False
    contiguous: bool | None = True
    overlap: bool | None = False
    bucket: int = 150  # elements; a layer has 64
    optimizer: Optimizer = "sgd"
    scheduler: Scheduler = "none"
    groups: Groups = "two"
    weights: Weights = "plain"
    output: Output = "loss"
    loop: Loop = "engine"
    resume: bool = False
    overflow: bool = False  # fp16 overflows in the second step, which is therefore skipped
    startup_step: bool = False  # do not avoid this known fault: see `_support.avoids_startup_step`
    prefetch: int | Prefetch = "bucket"  # elements, under ZeRO-3
    round_robin: bool = False
    writer: Writer = "torch"  # of checkpoints
    universal: bool = False  # load universal checkpoints


_COUNTS = ("ranks", "accumulation", "bucket", "prefetch")  # these take any positive integer
VALUES: dict[str, Any] = {
    **{
        field: (False, True)
        for field, default in _Fields._field_defaults.items()
        if default is False
    },
    "stage": (0, 1, 2, 3),
    "precision": Precision,
    "contiguous": (True, False, None),
    "overlap": (False, True, None),
    "optimizer": Optimizer,
    "scheduler": Scheduler,
    "groups": Groups,
    "weights": Weights,
    "output": Output,
    "loop": Loop,
    "prefetch": Prefetch,
    "writer": Writer,
}


class Setup(_Fields):
    """`_models` explains weights and output, `_optimizers` groups and scheduler, `_engine` loop.

    None leaves an option to DeepSpeed, whose default depends on the stage and the release.
    """

    __slots__ = ()

    if not TYPE_CHECKING:  # mypy keeps the fields' own signatures

        def __new__(cls, *values, **named):
            return cls._make(_Fields(*values, **named))

        @classmethod
        def _make(cls, values):  # `_replace` comes here, and not to `__new__`
            setup = super()._make(values)
            for field, value in zip(cls._fields, setup):
                _require_allowed(field, value)
            return setup

    def __str__(self) -> str:
        """The stage, and whatever differs from the defaults."""
        changed = [
            f"{field}={value}"
            for field, value in self._asdict().items()
            if field == "stage" or value != self._field_defaults[field]
        ]
        return " ".join(changed)


def _require_allowed(field: str, value: object) -> None:
    listed = VALUES.get(field, ())
    is_count = field in _COUNTS and type(value) is int and value > 0
    if not is_count and not any(
        type(value) is type(option) and value == option for option in listed
    ):
        allowed = ["a positive integer"] * (field in _COUNTS) + [repr(option) for option in listed]
        raise ValueError(f"a set-up's {field} cannot be {value!r}; it takes {', '.join(allowed)}")


# For a bug that lies in the model or the caller: DeepSpeed's own options, and the simplest step.
STOCK = Setup(
    contiguous=None,
    overlap=None,
    bucket=1000,
    prefetch=None,
    optimizer="sgd-no-momentum",
    groups="trainable",
)
