"""The weight that a loss is due, the weight that the release gives it, and their ratio."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

from trainfix.core.declaration import Patch


class Correction(enum.Enum):
    """The parts of the ratio. Each is made only while its patch is on."""

    UNDIVIDED = enum.auto()  # a model's mean, or one that Trainer takes for a mean
    OWN_LOSS = enum.auto()  # a mean from a `compute_loss` or a `compute_loss_func`
    TRL_LOSS = enum.auto()
    OLD_SIGNATURE = enum.auto()
    TWICE = enum.auto()  # by accelerate
    TWICE_UNDER_DEEPSPEED = enum.auto()
    REPLICAS = enum.auto()  # a share of the step, under DataParallel
    TOKENS = enum.auto()  # among micro-batches
    RANK_TOKENS = enum.auto()


class Kind(enum.Enum):
    MEAN = enum.auto()  # of one micro-batch
    SHARE = enum.auto()  # of the whole step, so divided already
    AS_BEFORE = enum.auto()  # written for a Trainer that divided every loss
    UNKNOWN = enum.auto()


class Verdict(NamedTuple):
    kind: Kind
    doubt: str = ""  # why it is unknown, if the user has to be told
    uses_the_count: bool = False
    suits_the_gpus: bool = False  # the script has made up for DataParallel itself


def doubt(why: str) -> Verdict:
    return Verdict(Kind.UNKNOWN, why)


class Given(NamedTuple):
    """What the release multiplies a loss by, on its way to the gradients."""

    trainer: float = 1  # in `training_step`
    ranks: float = 1  # in `compute_loss`, on the premise that the count of all ranks was used
    backend: float = 1  # accelerate, or DeepSpeed
    is_divided: bool = False  # Trainer takes the loss for a mean, and divides it
    surplus: float = 1  # of `ranks`: it is for DataParallel's replicas, and none made this loss
    over_the_count: float = 1  # the further surplus under DataParallel, of a loss that uses it

    def to(self, verdict: Verdict) -> Given:
        """For a loss of that kind."""
        further = self.over_the_count if verdict.uses_the_count else 1
        surplus = 1 if verdict.suits_the_gpus else self.surplus * further
        return self._replace(surplus=surplus, over_the_count=1)


class Ratio(NamedTuple):
    factor: float = 1
    patches: tuple[Patch, ...] = ()


def due(kind: Kind, given: Given, steps: int) -> float:
    """The right weight of the loss that `compute_loss` returned, in a step of so many."""
    if kind is Kind.AS_BEFORE and math.isnan(given.ranks):  # only a part of it is multiplied
        return 1 / steps
    return 1 / (given.surplus if kind is Kind.SHARE else steps * given.ranks)


def ratio(kind: Kind, given: Given, steps: int, twice: Patch | None, rest: Patch | None) -> Ratio:
    """twice, rest: the patches that switch a second division and all else, if they are on."""
    whole = due(kind, given, steps) / (given.trainer * given.backend)
    if kind is Kind.UNKNOWN or math.isnan(whole):
        return Ratio()
    second_division = 1.0
    if kind is Kind.SHARE:
        second_division = whole * given.surplus
    elif kind is Kind.MEAN and given.is_divided:
        second_division = 1 / given.backend
    factor, patches = 1.0, []
    for part, patch in ((second_division, twice), (whole / second_division, rest)):
        if patch is not None and not math.isclose(part, 1):
            factor *= part
            patches.append(patch)
    return Ratio(factor, tuple(patches))
