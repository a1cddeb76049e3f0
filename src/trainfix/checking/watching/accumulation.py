"""Sum up one weight's backward calls since its last step. The samples have been read."""

from __future__ import annotations

import math

from trainfix.checking.records import HALF_TYPES, SPACING, Values, Weight
from trainfix.checking.watching.calls import Contribution
from trainfix.checking.watching.sampling import Sample
from trainfix.checking.watching.weights import TrackedWeight

EDITED = "your code changes its gradient"


def values_of(sample: Sample | None) -> Values:
    return sample.values if sample else []


class AccumulatedGradient:
    def __init__(self, weight: TrackedWeight, is_engine: bool) -> None:
        """An engine moves gradients out of `.grad`, so an empty one there shows no clearing."""
        self._weight, contributions = weight, weight.contributions
        self._can_see = weight.grad_view is not None and not is_engine
        pairs = list(enumerate(zip(contributions, contributions[1:]), 1)) if self._can_see else []
        first = max((at for at, pair in pairs if _is_cleared(*pair)), default=0)
        self.cleared, self.counted = contributions[:first], contributions[first:]
        self._is_edited = any(
            values_of(earlier.grad_after) != values_of(later.grad_before)
            and any(values_of(later.grad_before))
            for _, (earlier, later) in pairs[first:]
        )

    def record(self, name: str) -> Weight:
        weight = self._weight
        samples = [
            sample.values for contribution in self.counted for sample in contribution.produced
        ]
        record = Weight(name, weight.replica_ranks, weight.divisor, weight.doubt, weight.may_differ)
        record.is_trainable = weight.leaf.requires_grad
        record.is_reached = any(contribution.is_reached for contribution in weight.contributions)
        record.is_rounded = weight.is_rounded
        if not self.counted:
            return record
        last = self.counted[-1]
        record.dtype = last.dtype if last.dtype in SPACING else record.dtype
        record.is_rounded |= record.dtype in HALF_TYPES
        record.gradient_sum = [sum(column) for column in zip(*samples)]
        record.magnitude_sum = [sum(map(abs, column)) for column in zip(*samples)]
        record.last_gradient = [
            sum(column) for column in zip(*(sample.values for sample in last.produced))
        ]
        if weight.seems_dead and not weight.doubt:
            flags = [flag for call in self.counted for flag in call.has_nonzero]
            record.is_zero = not any(flag.values[0] for flag in flags) if flags else None
        record.working_copy = values_of(last.working_copy)
        carried = values_of(self.counted[0].grad_before) if self._can_see else []
        record.is_stale = any(carried) and carried == weight.stepped_gradient
        has_hooks = getattr(weight.leaf, "_post_accumulate_grad_hooks", None)
        if self._is_edited or any(carried) or (has_hooks and self._can_see):
            record.doubt = record.doubt or EDITED
        return record

    @property
    def delivered(self) -> Sample | None:
        return self.counted[-1].grad_after if self.counted and self._can_see else None

    @property
    def thrown_away(self) -> int:
        """Micro-batches that were cleared, and are not a probe, a GAN's other half or SAM's."""
        if not self.counted:
            return 0
        kept = self.counted[0]
        return sum(
            contribution.call.caller.site == kept.call.caller.site
            and contribution.call.steps_before == kept.call.steps_before
            and not contribution.call.reaches_an_input
            and values_of(contribution.working_copy) == values_of(kept.working_copy)
            and all(map(math.isfinite, values_of(contribution.grad_after)))
            for contribution in self.cleared
        )


def _is_cleared(earlier: Contribution, later: Contribution) -> bool:
    if later.grad_before is None:
        return earlier.grad_after is not None
    return any(values_of(earlier.grad_after)) and not any(later.grad_before.values)
