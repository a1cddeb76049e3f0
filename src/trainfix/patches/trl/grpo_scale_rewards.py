from __future__ import annotations

from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches._overrides import override_name

SCORE = "trl.trainer.grpo_trainer:GRPOTrainer._generate_and_score_completions"
EPSILON = 1e-4  # what TRL adds to a deviation
# What each value has to be called. Under "group" the batch's deviation is logged, and not applied.
NAMES = {"group": "batch", "none": "group", "batch": "group"}

patch = Patch(
    "trl-grpo-scale-rewards",
    summary="GRPO mixes up the values of `scale_rewards`: the default does not scale, `none` does",
    symptoms=[SILENT],
    cause="`none` and `batch` divide by each group's deviation, and `group` divides by nothing.",
    fix="Gives the trainer the value that does what was asked for. None does for `batch`, so the "
    "patch divides those advantages itself.",
    affects=releases("trl", since="0.22", fixed="0.22.2"),
    meets=common("any GRPO"),
    default_since="0.6.0",
    links=["https://github.com/huggingface/trl/pull/3992"],
    footing=UPDATES,
    unpatched="the advantages were not scaled as `scale_rewards` says.",
    limits="With `none`, the logged `reward_std` is the batch's. With `batch`, the table of "
    "completions shows the advantages before they are divided. A script that names another "
    "value to get round the bug must name the one that it means.",
    fingerprint=Fingerprint(SCORE, digests=["e349a73758aa"]),
)
checkpoints.keep(patch)


@patch.wrap(SCORE)
def scale_as_asked(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    asked, mode = self.scale_rewards, "train" if self.model.training else "eval"
    if asked not in NAMES:
        return original(self, *args, **kwargs)
    with override_name(vars(self), "scale_rewards", NAMES[asked] if patch.is_on() else asked):
        scored = original(self, *args, **kwargs)
    if scored["advantages"].any() and patch.corrects() and asked == "batch":
        scored["advantages"] /= self._metrics[mode]["reward_std"][-1] + EPSILON
    return scored
