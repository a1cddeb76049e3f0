from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed import _offload
from trainfix.patches.deepspeed._targets import OLD_ZERO_2, ZERO_1_AND_2
from trainfix.patches.deepspeed._zero import (
    at_boundary,
    gradient_of,
    pretending,
    sums_in_own_buffer,
    wrap_optimizer,
)

TAKE_GRADIENT = f"{ZERO_1_AND_2}.copy_grads_in_partition"
ACCUMULATE = f"{ZERO_1_AND_2}.async_accumulate_grad_in_cpu_via_gpu"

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
    unpatched="offloaded gradients lacked some micro-batches, or included an earlier step's.",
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


@wrap_optimizer(patch, "copy_grads_in_partition", when=releases("deepspeed", fixed="0.19.0"))
def sum_whatever_the_config_says(original: Original, self: Any, param: Any) -> None:
    if not self.cpu_offload or not _offload.offloads(self):  # the first test spares a call
        original(self, param)
        return
    param_id, last = self.get_param_id(param), at_boundary(self)
    if param_id in self.norm_for_param_grads or (
        self.gradient_accumulation_steps == 1 and not last
    ):
        patch.trigger()
    joins = _joins_a_sum(self, param, param_id)
    steps = 2 if joins or not last else 1  # it sums only where there are several
    with pretending(self, micro_step_id=int(joins), gradient_accumulation_steps=steps):
        original(self, param)


@patch.wrap(TAKE_GRADIENT, when=releases("deepspeed", since="0.19.0"))
def sum_for_each_parameter(
    original: Original, self: Any, param: Any, *args: Any, **kw: Any
) -> None:
    param_id = self.get_param_id(param)
    if not _offload.offloads(self) or sums_in_own_buffer(self, self.grad_position[param_id][0]):
        original(self, param, *args, **kw)
        return
    ledger = _offload.ledger_of(self)
    if param_id in self.norm_for_param_grads and param_id not in ledger.accumulated:
        patch.trigger()
    with pretending(self, micro_step_id=int(_joins_a_sum(self, param, param_id))):
        original(self, param, *args, **kw)


@patch.wrap(ACCUMULATE, when=releases("deepspeed", since="0.15.2", fixed="0.19.0"))
def store_the_sum(original: Original, self: Any, param: Any) -> None:
    original(self, param)
    if self.micro_step_id > 0 and _offload.offloads(self) and not at_boundary(self):
        patch.trigger()
        with pretending(self, micro_step_id=0):  # a first micro-batch is stored, and not added to
            original(self, param)


@wrap_optimizer(patch, "reset_cpu_buffers")
def end_the_step(original: Original, self: Any) -> None:
    _offload.ledger_of(self).accumulated.clear()
    original(self)


def _joins_a_sum(optimizer: Any, param: Any, param_id: int) -> bool:
    """Note that a gradient has arrived. Say whether the accumulator is to be added to it."""
    ledger = _offload.ledger_of(optimizer)
    joins = param_id in ledger.accumulated
    if optimizer.norm_for_param_grads.pop(param_id, None) is not None:
        # The total so far is published, and the accumulator may lack its last part.
        gradient = gradient_of(optimizer, param)
        total = _offload.published_share(optimizer, param_id).to(gradient.device)
        _offload.own_share(optimizer, param_id, gradient).add_(total)
        joins = False
    elif not joins and optimizer.micro_step_id > 0 and param_id in ledger.ever_accumulated:
        patch.trigger()
    if not at_boundary(optimizer):
        ledger.accumulated.add(param_id)
        ledger.ever_accumulated.add(param_id)
    return joins
