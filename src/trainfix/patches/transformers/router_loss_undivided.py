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
    "only the terms that transformers' own causal models add, Bamba's z-loss among them, and not "
    "under `torch.compile`, `DataParallel` or offloaded activations. The logged loss keeps the "
    "undivided term.",
    fingerprint=Fingerprint(
        _weighing.STEP, digests=["21e0cad93f71", "a3c473ec8a14", "d19227e9b139"]
    ),
)
# Where a model or its configuration keeps the coefficient of each kind of term.
OF_BALANCING = ("router_aux_loss_coef", "aux_loss_coef", "moe_loss_weight")
OF_MEANS = ("z_loss_coefficient", "density_router_loss_weight")


@_weighing.rule(patch, _weighing.AMONG_TOKENS)
def divide_the_extras(micro: Any) -> None:
    if len(micro.summands) < 2 or not (micro.is_the_models and micro.was_given_the_count):
        return
    if not any(one.is_cross_entropy and one.is_sum for one in micro.summands):
        return
    if math.isnan(micro.weight) or micro.is_averaged:
        return
    if not micro.run.once(shifts_labels, micro.trainer.model, True):
        return
    holders = micro.run.once(_holders, micro.trainer.model)
    first_scalings = [one.scalings[0][0] for one in micro.summands if one.scalings]
    for one in micro.summands:
        if _is_a_stock_extra(one, holders) and first_scalings.count(one.scalings[0][0]) == 1:
            share = 1 / (micro.weight * micro.steps)
            one.scalings[0][0].register_hook(functools.partial(_scaled, share))
            patch.trigger()


def _is_a_stock_extra(term: Any, holders: list[Any]) -> bool:
    """Any other term may have its share already, from a count or steps that the graph hides."""
    if not term.scalings or not all(node.name().startswith("MulB") for node, _ in term.scalings):
        return False
    coefficient, *others = term.factors()
    if term.is_sum and len(others) == 1 and others[0] > 1:  # the number of experts
        names: tuple[str, ...] = OF_BALANCING
    elif term.is_mean and not others:
        names = OF_MEANS
    else:
        return False
    known = [getattr(one, name, None) for one in holders for name in names]
    numbers = [one for one in known if isinstance(one, (int, float)) and one]
    return any(math.isclose(coefficient, one, rel_tol=1e-6) for one in numbers)


def _holders(model: Any) -> list[Any]:
    from transformers import PreTrainedModel

    head = next(one for one in model.modules() if isinstance(one, PreTrainedModel))
    return [head, head.config, getattr(head.config, "text_config", None)]


def _scaled(factor: float, gradients: Any, _: Any) -> Any:
    return tuple(None if one is None else one * factor for one in gradients)
