from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed import _offload
from trainfix.patches.deepspeed._ledger import DISCARDS
from trainfix.patches.deepspeed._targets import OLD_ZERO_2, ZERO_1_AND_2
from trainfix.patches.deepspeed._zero import (
    at_boundary,
    gradient_of,
    sums_in_own_buffer,
    wrap_optimizer,
)

TAKE_GRADIENT = f"{ZERO_1_AND_2}.copy_grads_in_partition"
ACCUMULATE = f"{ZERO_1_AND_2}.async_accumulate_grad_in_cpu_via_gpu"
COUNTS_FROM_MINUS_ONE = Edge("0.15.2", f"{ZERO_1_AND_2}.__init__", text="INITIAL_MICRO_STEP_ID")
STORES_ON_FIRST_USE = Edge("0.19.0", TAKE_GRADIENT, text="micro_step_id > 0|first_use")

patch = Patch(
    "deepspeed-offload-accumulation",
    summary="ZeRO-1 and ZeRO-2 with optimizer offload lose micro-batches, or add an old one",
    symptoms=[SILENT],
    cause="Whether a gradient starts a sum or joins one is decided by counting backward calls, "
    "not for each parameter. So one that misses a step's first micro-batch joins an earlier "
    "step's sum, and a backward call after the step's last one replaces the total. Before 0.19.0 "
    "nothing is summed unless the config asks for accumulation, and from 0.15.2 to 0.18.9 only "
    "the first and the last micro-batch count.",
    fix="Keeps track of which parameters have a sum in this step, and stores the sum after "
    "every micro-batch but the last.",
    affects=releases("deepspeed", since="0.4.0", fixed="0.20.2", untested_since="0.3.0"),
    meets=common("ZeRO-1 or 2, offload, accumulation", Trait.ZERO12, Trait.OFFLOAD),
    shows_as=WRONG_GRADIENT,
    default_since="0.1.0",
    unpatched="offloaded gradients lacked some micro-batches, or included an earlier step's or a "
    "discarded one.",
    limits=DISCARDS,
    links=[
        "https://github.com/deepspeedai/DeepSpeed/pull/7967",
        "https://github.com/deepspeedai/DeepSpeed/pull/7981",
    ],
    fingerprint=Fingerprint(
        TAKE_GRADIENT,
        ACCUMULATE,
        f"{OLD_ZERO_2}.copy_grads_in_partition",
        digests=[
            "3aacf15f5edc",
            "37f69e7ded4d",
            "137432524db0",
            "01f8f7fadad3",
            "410d1c543ae9",
            "90a31cb50e07",
        ],
    ),
)


_offload.accounts.follow(patch, partial(wrap_optimizer, patch))
STORES_THE_FIRST_ONLY = releases(
    "deepspeed", since=COUNTS_FROM_MINUS_ONE, fixed=STORES_ON_FIRST_USE
)


@wrap_optimizer(
    patch, "copy_grads_in_partition", when=releases("deepspeed", fixed=COUNTS_FROM_MINUS_ONE)
)
def sum_whatever_the_config_says(original: Original, self: Any, param: Any) -> None:
    _take(original, self, param, stores=not at_boundary(self))


@patch.wrap(TAKE_GRADIENT, when=STORES_THE_FIRST_ONLY)
def sum_every_micro_batch(original: Original, self: Any, param: Any) -> None:
    _take(original, self, param, stores=self.micro_step_id <= 0)


@patch.wrap(ACCUMULATE, when=STORES_THE_FIRST_ONLY)
def store_the_sum(original: Original, self: Any, param: Any) -> None:
    original(self, param)
    if self.micro_step_id > 0 and _account_of(self) is not None and not at_boundary(self):
        with override_attributes(self, micro_step_id=0):  # a first one is stored, and not added to
            original(self, param)


@patch.wrap(TAKE_GRADIENT, when=releases("deepspeed", since=STORES_ON_FIRST_USE))
def sum_for_each_parameter(
    original: Original, self: Any, param: Any, *args: Any, **kw: Any
) -> None:
    account = _note_arrival(self, param)
    if account is None or sums_in_own_buffer(self, self.grad_position[self.get_param_id(param)][0]):
        original(self, param, *args, **kw)
        return
    later = self.micro_step_id > 0
    joins = _joins_a_sum(account, self, param, adds=later, stores=later or not at_boundary(self))
    with override_attributes(self, micro_step_id=int(joins)):
        original(self, param, *args, **kw)


def _take(original: Original, optimizer: Any, param: Any, stores: bool) -> None:
    """Before 0.19.0, DeepSpeed sums only where the config has several micro-batches."""
    account = _note_arrival(optimizer, param)
    if account is None:
        original(optimizer, param)
        return
    sums = optimizer.gradient_accumulation_steps > 1
    adds = sums and optimizer.micro_step_id > 0
    joins = _joins_a_sum(account, optimizer, param, adds=adds, stores=sums and stores)
    steps = 2 if joins or not at_boundary(optimizer) or (sums and stores) else 1
    with override_attributes(
        optimizer, micro_step_id=int(joins), gradient_accumulation_steps=steps
    ):
        original(optimizer, param)


def _account_of(optimizer: Any) -> _offload.HostSums | None:
    if optimizer.cpu_offload and _offload.offloads(optimizer):  # the first test spares a call
        return _offload.accounts.in_pass(optimizer)
    return None


def _note_arrival(optimizer: Any, param: Any) -> _offload.HostSums | None:
    account = _account_of(optimizer)
    if account is not None:
        account.zeroed.discard(optimizer.get_param_id(param))
        if at_boundary(optimizer):
            account.retract(_offload.UNPUBLISHED, param)
    return account


def _joins_a_sum(
    account: _offload.HostSums, optimizer: Any, param: Any, adds: bool, stores: bool
) -> bool:
    """Say whether the accumulator is to be added to this gradient.

    Unpatched, DeepSpeed `adds` it or not, and then `stores` the result in it or not.
    """
    param_id = optimizer.get_param_id(param)
    published = optimizer.norm_for_param_grads.pop(param_id, None) is not None
    if published or param_id in account.accumulated:
        right_upstream = adds and param_id in account.whole_upstream
    else:
        right_upstream = not (adds and param_id in account.used_upstream)
    if not right_upstream:
        account.correct(patch, _offload.MISSUMMED, param)
    if stores:
        account.used_upstream.add(param_id)

    joins = right_upstream if published else param_id in account.accumulated
    whole = stores and (joins or not adds or not at_boundary(optimizer))
    (account.whole_upstream.add if whole else account.whole_upstream.discard)(param_id)
    if published and not joins:  # the accumulator lacks the total's last part
        gradient = gradient_of(optimizer, param)
        total = _offload.published_share(optimizer, param_id).to(gradient.device)
        _offload.own_share(optimizer, param_id, gradient).add_(total)
    if not at_boundary(optimizer):
        account.accumulated.add(param_id)
    return joins
