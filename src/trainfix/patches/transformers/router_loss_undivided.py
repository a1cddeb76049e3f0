from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from trainfix.core.bug import Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers._causal import shifts_labels
from trainfix.patches.transformers._library import NEWEST
from trainfix.patches.transformers._step import owner
from trainfix.patches.transformers._step.plan import Correction

if TYPE_CHECKING:
    from trainfix.patches.transformers._step.micro_batch import MicroBatch

patch = Patch(
    "transformers-router-loss-undivided",
    summary="With accumulation, a mixture of experts' balancing loss weighs several times too much",
    symptoms=[SILENT],
    cause="The model divides its cross-entropy by the labels of the whole step, so Trainer divides "
    "nothing. The router's loss that it then adds is a mean over one micro-batch.",
    fix="Gives each such extra term an even share of the step, as it had before 4.46.",
    affects=releases("transformers", since="4.46", open_through=NEWEST),
    meets=occasional("experts with accumulation", Trait.ACCUMULATION),
    default_since="0.4.0",
    unpatched="`router_aux_loss_coef` was in effect multiplied by the accumulation steps, and by "
    "the ranks where tokens are averaged across them.",
    needs=owner.NEEDS,
    limits="If you have divided the coefficient to make up for this, turn the patch off. It knows "
    "only the terms that transformers' own causal models add, Bamba's z-loss among them, and not "
    "under `torch.compile` or offloaded activations. The logged loss keeps the undivided term.",
    fingerprint=Fingerprint(owner.STEP, digests=["21e0cad93f71", "a3c473ec8a14", "d19227e9b139"]),
)

# Where a model or its configuration keeps the coefficient of each kind of term.
OF_BALANCING = ("router_aux_loss_coef", "aux_loss_coef", "moe_loss_weight")
OF_MEANS = ("z_loss_coefficient", "density_router_loss_weight")


def divide_the_extras(micro: MicroBatch) -> bool:
    from trainfix.patches.transformers._step import graph

    run, backward = micro.run, micro.backward
    if backward is None or not (backward.is_trainers_loss and micro.verdict.uses_the_count):
        return False
    if micro.loss_func is not None or not run.once(shifts_labels, run.trainer.model, True):
        return False
    holders, given = run.once(_holders, run.trainer.model), backward.given
    last_scalings = [term.scalings[0][0] for term in backward.terms if term.scalings]
    extras = [
        term.scalings[0][0]
        for term in backward.terms
        if _is_a_stock_extra(term, holders) and last_scalings.count(term.scalings[0][0]) == 1
    ]
    surplus = given.to(micro.verdict).surplus if Correction.REPLICAS in run.switches else 1
    share = surplus / (given.ranks * micro.steps)
    for node in extras if share < 1 else ():
        graph.scale_at(node, share)
        patch.trigger(by=1 / share - 1, of="that term")
    return bool(extras)


owner.join(patch, at_backward=divide_the_extras)


def _is_a_stock_extra(term: Any, holders: list[Any]) -> bool:
    """Any other term may have its share already, from a count or steps that the graph hides."""
    if not term.scalings or not all(node.name().startswith("MulB") for node, _ in term.scalings):
        return False
    if not term.has_only_constants:
        return False
    coefficient, *others = term.factors()
    if term.is_sum and len(others) == 1 and others[0] > 1:  # the number of experts
        names: tuple[str, ...] = OF_BALANCING
    elif term.is_mean and not others:
        names = OF_MEANS
    else:
        return False
    known = [getattr(holder, name, None) for holder in holders for name in names]
    numbers = [part for part in known if isinstance(part, (int, float)) and part]
    return any(math.isclose(coefficient, number, rel_tol=1e-6) for number in numbers)


def _holders(model: Any) -> list[Any]:
    from transformers import PreTrainedModel

    head = next(part for part in model.modules() if isinstance(part, PreTrainedModel))
    return [head, head.config, getattr(head.config, "text_config", None)]
