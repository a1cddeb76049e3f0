"""The kinds of finding that `trainfix check` gives, which a bug's `shows_as` names."""

from __future__ import annotations

import enum


class FindingKind(str, enum.Enum):
    # The rule "gradient".
    DIFFERS = "differs"
    UNREDUCED = "unreduced"
    LAST_ONLY = "last-only"
    LOST = "lost"
    OLD = "old"
    FACTOR = "factor"
    SCALED = "scaled"
    CLIPPING = "clipping"
    CLEARED = "cleared"
    THROWN_AWAY = "thrown-away"
    CLIPPED_SCALED = "clipped-scaled"
    CLIPPED_EARLY = "clipped-early"
    STALE = "stale"
    # The rule "update".
    HIDDEN_STEP = "hidden-step"
    NO_STEP = "no-step"
    RESTARTED = "restarted"
    NOT_FINITE = "not-finite"
    FORMULA = "formula"
    WORKING_COPY = "working-copy"
    # The rule "replicas".
    SKIPPED = "skipped"
    APART = "apart"
    UNWRAPPED = "unwrapped"
    # The rule "reach".
    NO_BACKWARD = "no-backward"
    NO_OPTIMIZER = "no-optimizer"
    NO_GRADIENT = "no-gradient"
    FROZEN_MOVES = "frozen-moves"
    ROUNDED_AWAY = "rounded-away"
    # The rule "loss".
    MEAN_OF_MEANS = "mean-of-means"
    RANK_MEANS = "rank-means"
    UNDIVIDED = "undivided"
    DIVIDED_TWICE = "divided-twice"
    MISCOUNTED = "miscounted"
    ENGINE_WEIGHT = "engine-weight"
    UNSHIFTED = "unshifted"
    SHIFTED_TWICE = "shifted-twice"
    # The rule "rate".
    MISALIGNED = "misaligned"
    ASTRAY = "astray"
    ONE_RATE = "one-rate"
    OTHER_GROUP = "other-group"
    ZERO = "zero"
    FIRST_STEP = "first-step"
    # The rule "data".
    SAME_ROWS = "same-rows"
    SAME_ORDER = "same-order"

    def __str__(self) -> str:
        return self.value


# For a bug that garbles gradients, in a way that depends on the job.
WRONG_GRADIENT = tuple(
    map(FindingKind, ("differs", "unreduced", "last-only", "lost", "old", "factor", "apart"))
)
