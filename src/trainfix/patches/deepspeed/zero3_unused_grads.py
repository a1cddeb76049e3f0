from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed import _device
from trainfix.patches.deepspeed._accounts import Accounts
from trainfix.patches.deepspeed._ledger import DISCARDS, Account
from trainfix.patches.deepspeed._sums import ZERO_3_BUFFERS
from trainfix.patches.deepspeed._targets import ZERO_3
from trainfix.patches.deepspeed._zero import at_boundary

OLD_PARTITION = "_DeepSpeedZeroOptimizer_Stage3__partition_grads"
PARTITION_RENAMED = Edge("0.9.2", f"{ZERO_3}.partition_grads")

patch = Patch(
    "deepspeed-zero3-unused-grads",
    summary="ZeRO-3 steps a skipped layer with an old gradient",
    symptoms=[SILENT],
    cause="Gradient buffers are never cleared: a step's first micro-batch is trusted to overwrite "
    "them all, and with offload its last one to send them all to the optimizer. From 0.18.5 "
    "micro-batches are counted by forward calls, so a second backward call overwrites the first.",
    fix="Keeps track of which parameters have a gradient in this step. It clears the buffers of "
    "the others, and with offload sends whatever the last micro-batch did not.",
    affects=releases("deepspeed", since="0.6.4", fixed="0.20.2", untested_since="0.3.12"),
    meets=occasional("ZeRO-3 with a skipped layer", Trait.ZERO3),
    shows_as=[FindingKind.OLD],
    default_since="0.1.0",
    unpatched="ZeRO-3 stepped some layers with an old or a discarded gradient, or with part of "
    "this step's.",
    limits=f"{DISCARDS} Under MiCS, a layer that the last micro-batch skips is still not "
    "averaged over the replicas.",
    fingerprint=Fingerprint(
        f"{ZERO_3}.partition_grads",
        f"{ZERO_3}.__partition_grads",
        digests=["c9de309fe913", "f8295defd6c4", "7f76da30e4b5"],
    ),
)


SPOILED, UNSENT = "spoiled", "unsent"  # a buffer; the offloaded optimizer's copy of it


class Buffers(Account):
    """The parameters whose gradient buffer is in use, by id()."""

    def __init__(self, optimizer: Any) -> None:
        super().__init__(optimizer)
        self.fresh: set[int] = set()  # written in this step
        self.stale: set[int] = set()  # still holding an earlier step's gradient
        self.thrown_away: set[int] = set()  # in this step
        self.had_hooks = bool(getattr(optimizer, "_grad_acc_hooks", None))

    def has_begun(self, optimizer: Any) -> bool:
        return bool(optimizer.micro_step_id or getattr(optimizer, "_epilogue_ran_this_backward", 0))

    def drop(self, optimizer: Any, everything: bool) -> None:
        if everything or optimizer.micro_step_id == 0:
            if self.fresh and optimizer.offload_optimizer:
                optimizer.reset_cpu_buffers()
            self.thrown_away |= self.fresh
            self.age()

    def age(self) -> None:
        if self.fresh or self.stale:  # else a subclass fills the buffers, unseen
            self.stale |= self.fresh | self.set_by_hand
        self.fresh.clear()
        self.set_by_hand.clear()
        self.settled = False

    def end_window(self) -> None:
        self.thrown_away.clear()
        super().end_window()


accounts = Accounts(Buffers)
accounts.follow(patch, lambda method: patch.wrap(f"{ZERO_3}.{method}"))


@patch.wrap(f"{ZERO_3}.partition_grads", when=releases("deepspeed", since=PARTITION_RENAMED))
@patch.wrap(f"{ZERO_3}.{OLD_PARTITION}", when=releases("deepspeed", fixed=PARTITION_RENAMED))
def sum_for_each_parameter(
    original: Original, self: Any, params_to_release: list[Any], grad_partitions: list[Any]
) -> Any:
    buffers = accounts.in_pass(self)
    if buffers is None:
        return original(self, params_to_release, grad_partitions)
    arrived = set(map(id, params_to_release))
    first = self.micro_step_id == 0  # DeepSpeed then overwrites, and otherwise adds
    adds = not first or not buffers.fresh.isdisjoint(arrived)
    if buffers.corrections or (adds and (first or buffers.stale)):
        for param in params_to_release:
            _prepare(buffers, self, param, first, adds)
    buffers.stale -= arrived
    buffers.fresh |= arrived
    if not (first and adds):
        return original(self, params_to_release, grad_partitions)
    with override_attributes(self, micro_step_id=1):
        return original(self, params_to_release, grad_partitions)


@patch.wrap(f"{ZERO_3}.independent_gradient_partition_epilogue")
def settle_unused_parameters(original: Original, self: Any) -> None:
    """Before the loop can read or replace their gradients."""
    accounts.open(self)  # also in a pass that reaches no weight
    original(self)
    if at_boundary(self):
        _settle(self)


@patch.wrap(f"{ZERO_3}.step")
def settle_for_an_unannounced_step(original: Original, self: Any, closure: Any = None) -> Any:
    _settle(self)
    buffers = accounts.get(self)
    if buffers is not None:
        buffers.age()
    return original(self, closure)


@patch.wrap(f"{ZERO_3}.zero_grad")
def discard_this_steps_gradients(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    """DeepSpeed honours this one, whenever it is called."""
    buffers = accounts.get(self)
    if buffers is not None:
        buffers.drop(self, everything=True)
    original(self, *args, **kwargs)


def _prepare(buffers: Buffers, optimizer: Any, param: Any, first: bool, adds: bool) -> None:
    """Make this parameter's buffer fit to take its gradient."""
    supplied = id(param) in buffers.set_by_hand and not optimizer.offload_optimizer
    if adds and id(param) in buffers.stale and (first or not supplied):
        _clear(buffers, optimizer, param)
    if first and id(param) in buffers.fresh:
        buffers.correct(patch, SPOILED, param)
    elif first:
        buffers.retract(SPOILED, param)
    if at_boundary(optimizer):
        buffers.retract(UNSENT, param)


def _clear(buffers: Buffers, optimizer: Any, param: Any) -> None:
    buffer = _buffer(optimizer, param.ds_id)
    counts = param.requires_grad or optimizer.offload_optimizer  # else DeepSpeed takes zeros
    if counts and not patch.triggered and buffer.bool().any():
        buffers.correct(patch, SPOILED, param)
    buffer.zero_()


def _settle(optimizer: Any) -> None:
    buffers = accounts.get(optimizer)
    if buffers is None or buffers.settled or _has_only_an_overflow(buffers, optimizer):
        return
    if buffers.had_hooks and not optimizer._grad_acc_hooks:  # DeepCompile fills the buffers now
        buffers.stale.clear()
    unused, used = buffers.stale - buffers.set_by_hand, buffers.fresh - buffers.set_by_hand
    offloads = optimizer.offload_optimizer
    if unused or offloads:
        params = [param for group in optimizer.fp16_groups for param in group]
        for param in (param for param in params if id(param) in unused):
            _clear(buffers, optimizer, param)
        if not optimizer.swap_optimizer:  # on NVMe the zeros do not last, and go again next step
            buffers.stale -= unused
        to_send = used | unused if offloads else set()
        for param in (param for param in params if id(param) in to_send):
            if optimizer.get_param_id(param) not in optimizer.norm_for_param_grads:
                with override_attributes(buffers, blind=True):  # it is no backward pass
                    sent = _send_to_optimizer(optimizer, param)
                if sent and id(param) in used:
                    buffers.correct(patch, UNSENT, param)
    if unused:
        _device.synchronize()  # the search for an overflow reads the buffers on another stream
    buffers.settled = True


def _has_only_an_overflow(buffers: Buffers, optimizer: Any) -> bool:
    """DeepSpeed then skips the step and lowers the loss scale, as the loop would want."""
    import torch

    if buffers.fresh or not buffers.thrown_away or optimizer.dtype != torch.float16:
        return False
    params = (param for group in optimizer.fp16_groups for param in group)
    held = (_buffer(optimizer, param.ds_id) for param in params if id(param) in buffers.thrown_away)
    return not all(buffer.isfinite().all() for buffer in held)


def _buffer(optimizer: Any, ds_id: int) -> Any:
    return getattr(optimizer, ZERO_3_BUFFERS)[ds_id]


def _send_to_optimizer(optimizer: Any, param: Any) -> bool:
    """Add zeros as the last micro-batch would have, so that DeepSpeed does the sending."""
    import torch
    from deepspeed.runtime.zero.stage3 import DeepSpeedZeroOptimizer_Stage3

    share = param.ds_tensor.ds_numel
    if share * torch.distributed.get_rank(param.ds_process_group) >= param.ds_numel:
        return False  # this rank holds only padding
    param.grad = param.new_empty(param.shape)  # released by the call
    with override_attributes(optimizer, micro_step_id=1):
        methods = vars(DeepSpeedZeroOptimizer_Stage3)  # not a subclass's: MiCS adds a collective
        partition = methods.get(OLD_PARTITION) or methods["partition_grads"]
        partition(optimizer, [param], [param.new_zeros(share)])
    return True
