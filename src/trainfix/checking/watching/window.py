"""Sum up one weight's backward calls since its last step. The samples have been read."""

from __future__ import annotations

import math

from trainfix.checking.records import HALF_TYPES, SPACING, Values, Weight
from trainfix.checking.watching.backward import Visit
from trainfix.checking.watching.sampling import Sample
from trainfix.checking.watching.weights import Tracked

EDITED = "your code changes its gradient"


def values_of(sample: Sample | None) -> Values:
    return sample.values if sample else []


class Window:
    def __init__(self, weight: Tracked, is_engine: bool) -> None:
        """An engine moves gradients out of `.grad`, so an empty one there shows no clearing."""
        self._weight, visits = weight, weight.visits
        self._can_see = weight.outlet is not None and not is_engine
        pairs = list(enumerate(zip(visits, visits[1:]), 1)) if self._can_see else []
        first = max((at for at, pair in pairs if _is_cleared(*pair)), default=0)
        self.cleared, self.counted = visits[:first], visits[first:]
        self._is_edited = any(
            values_of(earlier.left) != values_of(later.found) and any(values_of(later.found))
            for _, (earlier, later) in pairs[first:]
        )

    def record(self, name: str) -> Weight:
        weight = self._weight
        samples = [sample.values for visit in self.counted for sample in visit.produced]
        record = Weight(name, weight.peers, weight.divisor, weight.doubt, weight.is_apart)
        record.is_trainable = weight.leaf.requires_grad
        record.is_reached = bool(weight.visits)
        record.is_rounded = weight.is_rounded
        if not self.counted:
            return record
        last = self.counted[-1]
        record.dtype = last.dtype if last.dtype in SPACING else record.dtype
        record.is_rounded |= record.dtype in HALF_TYPES
        record.total = [sum(column) for column in zip(*samples)]
        record.size = [sum(map(abs, column)) for column in zip(*samples)]
        record.last = [sum(column) for column in zip(*(sample.values for sample in last.produced))]
        record.used = values_of(last.used)
        carried = values_of(self.counted[0].found) if self._can_see else []
        record.is_stale = any(carried) and carried == weight.last_gradient
        has_hooks = getattr(weight.leaf, "_post_accumulate_grad_hooks", None)
        if self._is_edited or any(carried) or (has_hooks and self._can_see):
            record.doubt = record.doubt or EDITED
        return record

    @property
    def delivered(self) -> Sample | None:
        return self.counted[-1].left if self.counted and self._can_see else None

    @property
    def thrown_away(self) -> int:
        """Micro-batches that were cleared, and are not a probe, a GAN's other half or SAM's."""
        if not self.counted:
            return 0
        kept = self.counted[0]
        return sum(
            visit.call.caller.site == kept.call.caller.site
            and visit.call.steps_before == kept.call.steps_before
            and not visit.call.reaches_an_input
            and values_of(visit.used) == values_of(kept.used)
            and all(map(math.isfinite, values_of(visit.left)))
            for visit in self.cleared
        )


def _is_cleared(earlier: Visit, later: Visit) -> bool:
    if later.found is None:
        return earlier.left is not None
    return any(values_of(earlier.left)) and not any(later.found.values)
