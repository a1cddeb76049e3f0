from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import FindingKind, Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed._targets import ZERO_3

LIST_GROUPS = f"{ZERO_3}._get_trainable_parameter_groups"

patch = Patch(
    "deepspeed-zero3-frozen-group",
    summary="After an all-frozen parameter group, ZeRO-3 trains each group with another's settings",
    symptoms=[SILENT],
    cause="Groups are numbered with the frozen ones left out, and looked up with them left in.",
    fix="Looks up the right group during the step. Checkpoints keep DeepSpeed's numbering.",
    affects=releases("deepspeed", since="0.11.1", fixed="0.19.3"),
    meets=occasional("ZeRO-3 with an all-frozen group", Trait.ZERO3),
    shows_as=[FindingKind.OTHER_GROUP],
    default_since="0.1.0",
    unpatched="the groups after a frozen one used the learning rate and weight decay of another.",
    links=["https://github.com/deepspeedai/DeepSpeed/issues/4055"],
    fingerprint=Fingerprint(LIST_GROUPS, digests=["da9fcd877c80"]),
)

# For each optimizer, where its groups with something to train stand among all of them.
_positions: weakref.WeakKeyDictionary[Any, list[int]] = weakref.WeakKeyDictionary()


@patch.wrap(LIST_GROUPS)
def note_positions(original: Original, self: Any) -> Any:
    groups = enumerate(self.optimizer.param_groups)
    positions = [
        at for at, group in groups if any(parameter.requires_grad for parameter in group["params"])
    ]
    if positions != list(range(len(positions))):
        _positions[self] = positions
    return original(self)


@patch.wrap(f"{ZERO_3}._optimizer_step")
def step_with_own_group(original: Original, self: Any, sub_group_id: int) -> Any:
    if self not in _positions:
        return original(self, sub_group_id)
    mistaken = self.sub_group_to_group_id[sub_group_id]
    own = _positions[self][mistaken]
    groups = self.optimizer.param_groups
    if not patch.triggered and _settings(groups[mistaken]) != _settings(groups[own]):
        patch.trigger()
    with override_attributes(self, sub_group_to_group_id={sub_group_id: own}):
        return original(self, sub_group_id)


def _settings(group: dict[str, Any]) -> dict[str, Any]:
    labels = ("params", "name", "param_names")
    return {key: value for key, value in group.items() if key not in labels}
