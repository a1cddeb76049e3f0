"""The gradient rule's part on DeepSpeed's clipping, which must bring the norm to its limit."""

from __future__ import annotations

import math

from trainfix.checking.rules.job import Round, Rule
from trainfix.core.finding_kinds import FindingKind

TOLERANCE = 0.03


def judge_engine(current: Round, factor: float, rule: Rule) -> None:
    """factor: by which the gradient was found to be multiplied."""
    limit = current.first.clip
    if limit is None:
        return
    if math.isinf(limit) or len(current.steps) < current.world:
        rule.cannot_tell("the norm that clipping uses is not known here")
        return
    squares = {
        (copies, share.start): share.squared_norm or 0.0
        for copies in current.copies
        for _, share in copies.shares
    }
    length = math.sqrt(sum(squares.values()))
    is_clipped = factor < 1 - TOLERANCE
    if length > limit * (1 + TOLERANCE) or (is_clipped and length < limit * (1 - TOLERANCE)):
        what = f"The gradient is clipped to a norm of {length:.3g}, and the limit is {limit:g}."
        if not is_clipped:
            what = (
                f"The gradient is not clipped: its norm is {length:.3g}, and the limit {limit:g}."
            )
        cause = "The library ignores gradient_clipping, or takes the norm of a part."
        rule.breaks(FindingKind.CLIPPING, what, cause, current.number, current.steps)
