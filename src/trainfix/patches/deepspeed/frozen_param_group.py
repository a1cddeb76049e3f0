from __future__ import annotations

from typing import Any

from trainfix.core.bug import Traceback, Trait, occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.core.errors import TrainfixError
from trainfix.patches.deepspeed._groups import VIEW
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._peer_groups import (
    GROUP_NORMS,
    Groups,
    Notices,
    join_remaining_norms,
)
from trainfix.patches.deepspeed._targets import BF16_OPTIMIZER_CAME, ENGINE, ZERO_1_AND_2, ZERO_3

patch = Patch(
    "deepspeed-frozen-param-group",
    summary="ZeRO-1 and ZeRO-2 crash on a parameter group that is all frozen",
    symptoms=[CRASH],
    cause="Each group's trainable parameters are flattened into one tensor, and there are none. "
    "From 0.8.0 to 0.11.0, ZeRO-3 does the same.",
    fix="Removes the group, as DeepSpeed removes an empty one. Schedulers go on seeing it. "
    "A pipeline stage or tensor-parallel rank that is left with fewer groups than the others "
    "still joins in each of their gradient norms.",
    affects=releases("deepspeed", since="0.6.1", open_through=NEWEST, untested_since="0"),
    meets=occasional("ZeRO with an all-frozen group", Trait.ZERO),
    traceback=Traceback(through=r"deepspeed/runtime/.* in (\w+\.)?(__init__|_configure_)"),
    default_since="0.1.0",
    errors=[
        "list index out of range",
        "expected a non-empty list of Tensors",
        "you passed an empty list of Tensors",
    ],
    limits="Unfreezing the group later does not train it. To load the checkpoint without trainfix, "
    "leave frozen parameters out of their groups. It raises an error if a group is frozen on only "
    "some data-parallel ranks; under ZeRO-3, or with experts and clipping, also if it is frozen or "
    "empty on only some model-parallel ranks.",
    links=["https://github.com/deepspeedai/DeepSpeed/issues/4055"],
    needs=["deepspeed-empty-param-group"],
    fingerprint=Fingerprint(
        f"{ZERO_1_AND_2}.__init__",
        digests=["1e28f751dbe6", "56ebdf8b5740", "50cae36b60da", "4b7222bd810c"],
    ),
)
ZERO_3_CRASHES_TOO = releases(
    "deepspeed",
    since=Edge("0.8.0", f"{ZERO_3}._get_trainable_parameter_groups"),
    fixed=Edge("0.11.1"),
)
patch.asks(ZERO_3_CRASHES_TOO)


@patch.wrap(
    f"{ENGINE}._configure_bf16_optimizer", when=releases("deepspeed", since=BF16_OPTIMIZER_CAME)
)
@patch.wrap(f"{ENGINE}._configure_zero_optimizer")
def remove_frozen_groups(original: Original, self: Any, optimizer: Any) -> Any:
    crashes = self.zero_optimization_stage() < 3 or ZERO_3_CRASHES_TOO.covers_installed()
    if optimizer is None or not crashes:
        return original(self, optimizer)
    groups, view = optimizer.param_groups, vars(self).get(VIEW)
    frozen = [at for at, group in enumerate(groups) if not any(map(_is_trained, group["params"]))]
    if len(frozen) == len(groups):
        frozen = []
    mine = Groups(len(groups) - len(frozen), frozen, bool(self.has_moe_layers))
    notices = Notices(mine)
    if frozen:
        if not notices.next_agrees(self.data_parallel_group):
            _refuse("data-parallel ranks, as when only some experts are frozen")
        patch.trigger()
        groups[:] = [group for at, group in enumerate(groups) if at not in frozen]
    lost_a_group = view is not None and view.note_removals()
    built = original(self, optimizer)
    if self.zero_optimization_stage() == 3:  # it takes a norm of each piece of a large group
        mine = mine._replace(count=len(built.fp16_groups))
        notices = Notices(mine)
    # The bf16 optimizer has no such group: it takes one norm of all its parameters.
    if (frozen or lost_a_group) and getattr(built, "model_parallel_group", None) is not None:
        _stay_in_step(self, built, mine, notices.of_each_in(built.model_parallel_group))
    return built


def _stay_in_step(engine: Any, built: Any, mine: Groups, peers: list[Groups]) -> None:
    missing = max(peer.count for peer in peers) - mine.count
    if not missing:
        return
    if engine.zero_optimization_stage() == 3:
        _refuse_to_step(built, "model-parallel ranks, under ZeRO-3")
    elif engine.gradient_clipping() and any(peer.has_experts for peer in peers):
        _refuse_to_step(built, "model-parallel ranks, in a model with experts and clipping")
    else:
        patch.trigger()
        join_remaining_norms(built, missing)


def _refuse_to_step(built: Any, where: str) -> None:
    """Only the norms would not match, so an engine that just evaluates may go on."""
    for name in GROUP_NORMS:
        setattr(built, name, lambda *args, **kwargs: _refuse(where))


def _is_trained(parameter: Any) -> bool:
    return bool(parameter.requires_grad)


def _refuse(where: str) -> None:
    raise TrainfixError(
        f"{patch.id}: a parameter group has nothing to train on only some {where}. Their "
        "collectives would not match. Group the parameters so that each group has one to train "
        "on every rank, or on none."
    )
