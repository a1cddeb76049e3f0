from __future__ import annotations

import functools
import math
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers import _weighing
from trainfix.patches.transformers._causal import shifts_labels
from trainfix.patches.transformers._library import NEWEST

patch = Patch(
    "transformers-router-loss-undivided",
    summary="With accumulation, a mixture of experts' balancing loss weighs several times too much",
    symptoms=[SILENT],
    cause="The model divides its cross-entropy by the labels of the whole step, so Trainer divides "
    "nothing. The router's loss that it then adds is a mean over one micro-batch.",
    fix="Gives each such extra term an even share of the step, as it had before 4.46.",
    affects=releases("transformers", since="4.46", open_through=NEWEST),
    unpatched="`router_aux_loss_coef` was in effect multiplied by the accumulation steps, and by "
    "the ranks where tokens are averaged across them.",
    needs=_weighing.NEEDS,
    limits="If you have divided the coefficient to make up for this, turn the patch off. It knows "
    "only transformers' own causal models, and not under `torch.compile` or `DataParallel`. The "
    "logged loss keeps the undivided term.",
    fingerprint=Fingerprint(
        _weighing.STEP, digests=["21e0cad93f71", "a3c473ec8a14", "d19227e9b139"]
    ),
)


@_weighing.rule(patch, _weighing.AMONG_TOKENS)
def divide_the_extras(micro: Any) -> None:
    if len(micro.summands) < 2 or not (micro.is_the_models and micro.was_given_the_count):
        return
    shares = [one for one in micro.summands if one.is_cross_entropy and one.is_sum]
    extras = [one for one in micro.summands if one not in shares]
    if not shares or not all(one.scalings and not one.is_over(micro.count) for one in extras):
        return
    if math.isnan(micro.weight) or micro.is_averaged:
        return
    if not micro.run.once(shifts_labels, micro.trainer.model, True):
        return
    # Each is where a term is multiplied by its coefficient.
    nodes = {one.scalings[0][0] for one in extras}
    for node in nodes - {node for one in shares for node, _ in one.scalings}:
        node.register_hook(functools.partial(_scaled, 1 / (micro.weight * micro.steps)))
        if all(0 not in one.factors() for one in extras if one.scalings[0][0] is node):
            patch.trigger()


def _scaled(factor: float, gradients: Any, _: Any) -> Any:
    return tuple(None if one is None else one * factor for one in gradients)
