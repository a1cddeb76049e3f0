"""How a loop's model, optimizer and framework are set up."""

from __future__ import annotations

from typing import Any, NamedTuple, Tuple

Release = Tuple[int, ...]  # of DeepSpeed
FRAMEWORKS = DEEPSPEED, ACCELERATE, TRAINER = "deepspeed", "accelerate", "trainer"


class Setup(NamedTuple):
    """The defaults are the simplest values: shrinking moves towards them."""

    framework: str = DEEPSPEED
    engine: bool = True  # False: accelerate or Trainer without DeepSpeed
    stage: int = 0
    ranks: int = 1
    accumulation: int = 1
    style: str = "counted"
    backward: str = "engine"
    precision: str = "fp32"
    offload: bool = False
    overlap: bool = False
    contiguous: bool = True
    bucket: int = 1000  # elements; a layer has 64
    clipping: bool = False
    momentum: bool = False
    decay: bool = False
    scheduler: str = "none"
    groups: str = "one"
    weights: str = "plain"
    output: str = "loss"
    loss: str = "model"
    formula: str = "mean"
    override: str = "none"
    clips_at_once: bool = False

    def __str__(self) -> str:
        return " ".join(f"{field}={spell(value)}" for field, value in self.changes().items())

    def changes(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        defaults = self._field_defaults
        return {field: value for field, value in self._asdict().items() if value != defaults[field]}

    @property
    def is_half(self) -> bool:
        return self.precision != "fp32"

    @property
    def keeps_torch_grads(self) -> bool:
        """Whether the user's optimizer steps the model's own weights, on their `.grad`."""
        return self.stage == 0 and not self.is_half

    @property
    def is_fp16(self) -> bool:
        return self.precision.startswith("fp16")


# Each field's values, and how often the generator picks them.
CHOICES: dict[str, dict[Any, float]] = {
    "framework": dict.fromkeys(FRAMEWORKS, 1),
    "engine": {True: 5, False: 1},
    "stage": {0: 2, 1: 3, 2: 3, 3: 2},
    "ranks": {1: 5, 2: 4, 3: 1},
    "accumulation": {1: 5, 2: 4, 3: 2},
    "style": {
        "counted": 8,  # the framework counts the micro-batches, and the loop steps after each
        "marked": 1.5,  # the loop marks the last micro-batch, and steps after it
        "prescaled": 1,  # the same, and it divides the loss, with scale_wrt_gas=False
        "manual": 1,  # the same, with no accumulation in the config
        "repeated": 1,  # no marks either: just several backward calls a step
        "no-sync": 1.5,  # all micro-batches but the last run inside no_sync()
    },
    "backward": {"engine": 3, "tensor": 1},
    "precision": {"fp32": 12, "bf16": 3, "fp16": 2, "bf16-fp32-sum": 1.5, "fp16-fp32-sum": 0.5},
    "offload": {False: 2, True: 1},
    "overlap": {False: 3, True: 1},
    "contiguous": {True: 4, False: 1},
    "bucket": {1000: 2, 150: 2, 50: 1},
    "clipping": {False: 4, True: 1},
    "momentum": {False: 1, True: 1},
    "decay": {False: 6, True: 1},
    "scheduler": {"none": 6, "lambda": 1, "warmup": 1},
    "groups": {
        "one": 12,
        "two": 10,
        "empty": 1,  # two, and an empty one
        "frozen": 1,  # two, and one that holds only a frozen layer
        "outside": 1,  # two, and that layer in no group
    },
    "weights": {"plain": 10, "unused": 3, "tied": 1, "shared": 1, "frozen": 1, "recomputed": 1},
    "output": {"loss": 6, "logits": 2, "tuple": 1, "dict": 1, "side-loss": 1},
    # Who computes Trainer's loss. A "count" divides a sum by num_items_in_batch, and "dropped" is
    # given that and ignores it. "divided" divides a mean by the accumulation steps, and "constant"
    # by a copy of them. "super" passes on Trainer's, and "old" has the signature of 4.45.
    "loss": {
        "model": 1,
        "model-count": 2,
        "model-dropped": 3,
        "model-constant": 1,
        "func-mean": 1,
        "func-count": 1,
        "method-mean": 1,
        "method-count": 1,
        "method-divided": 1,
        "method-constant": 1,
        "method-super": 1,
        "method-old": 2,
    },
    # See `objective` in inside/model.py.
    "formula": {"mean": 2, "masked": 1, "sum": 1, "terms": 1, "halves": 1, "heads": 2, "tasks": 2},
    # What a subclass's training_step does around Trainer's. The cure divides the gradients.
    "override": {"none": 3, "passes-on": 1, "second-backward": 2, "own-cure": 2},
    "clips_at_once": {False: 1, True: 2},  # else the first step's gradient is too small to clip
}
# Under Trainer the user's loss is what is searched, and that needs accumulation.
FOR_TRAINER: dict[str, dict[Any, float]] = {
    "engine": {True: 1, False: 1},
    "accumulation": {1: 1, 2: 4, 3: 3},
    "clipping": {False: 1, True: 1},
}
OF_THE_USERS_LOSS = {"formula", "override", "clips_at_once"}
_OF_THE_ENGINE = {"stage", "ranks", "precision", "offload", "overlap", "contiguous", "bucket"}


def spell(value: object) -> str:
    return {"True": "yes", "False": "no"}.get(str(value), str(value))


def fits(setup: Setup, release: Release) -> bool:
    """Whether it means something, and this release has the features that it uses."""
    return _means_something(setup) and release >= _first_release(setup)


def _means_something(setup: Setup) -> bool:
    changed = setup.changes().keys()
    senseless = [
        setup.stage == 0 and changed & {"offload", "overlap", "contiguous", "bucket"},
        setup.stage == 0 and (setup.precision.endswith("sum") or setup.backward == "tensor"),
        not setup.engine and (setup.framework == DEEPSPEED or changed & _OF_THE_ENGINE),
        setup.framework != TRAINER and changed & {"loss", *OF_THE_USERS_LOSS},
        setup.clips_at_once and not setup.clipping,
        setup.engine and setup.override in ("second-backward", "own-cure"),
        setup.loss == "method-old" and setup.override == "own-cure",  # 4.45 had nothing to cure
        setup.framework == TRAINER and changed & {"style", "output", "precision"},
        setup.framework != DEEPSPEED and (setup.backward != "engine" or setup.is_fp16),
        setup.framework == TRAINER and setup.scheduler == "warmup",
        setup.framework == ACCELERATE and "scheduler" in changed,
        setup.framework == ACCELERATE and setup.style not in ("counted", "repeated", "no-sync"),
        setup.framework == DEEPSPEED and setup.style == "no-sync" and setup.stage > 1,
        setup.style == "prescaled" and setup.backward == "tensor",
    ]
    return not any(senseless)


def _first_release(setup: Setup) -> Release:
    direct = setup.framework == DEEPSPEED
    used_since = {
        (0, 3, 1): True,
        (0, 4, 0): setup.stage > 0,
        (0, 5, 8): setup.style in ("marked", "manual"),
        (0, 6, 1): setup.stage == 1 and setup.offload,
        (0, 6, 4): setup.stage == 3,
        (0, 7, 0): setup.style == "prescaled",
        (0, 7, 7): setup.precision.startswith("bf16"),
        (0, 10, 1): setup.precision.endswith("sum"),
        (0, 16, 0): direct and setup.style == "no-sync",
        (0, 18, 3): setup.backward == "tensor",
    }
    return max(release for release, used in used_since.items() if used)
