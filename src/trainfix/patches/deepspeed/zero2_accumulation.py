from __future__ import annotations

from typing import Any, Iterable

from trainfix.core.bug import FindingKind, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._accounts import Accounts
from trainfix.patches.deepspeed._ledger import DISCARDS, Account
from trainfix.patches.deepspeed._targets import ZERO_1_AND_2

EPILOGUE = f"{ZERO_1_AND_2}.independent_gradient_partition_epilogue"

patch = Patch(
    "deepspeed-zero2-accumulation",
    summary="ZeRO-2 with gradient accumulation trains on the last micro-batch of each step only",
    symptoms=[SILENT],
    cause="Gradients are summed in `all_grad_tensors`, but whether a sum has begun is read from "
    "`averaged_gradients`, which stays empty until the last micro-batch. So each micro-batch "
    "replaces the one before.",
    fix="Shows the running sum under both names while a micro-batch is added to it.",
    affects=releases("deepspeed", since="0.17.6", fixed="0.18.3"),
    meets=common("ZeRO-2 with accumulation", Trait.ZERO2, Trait.ACCUMULATION),
    shows_as=[FindingKind.LAST_ONLY, FindingKind.DIFFERS],
    default_since="0.1.0",
    unpatched="ZeRO-2 discarded every micro-batch of a step but the last.",
    limits=DISCARDS,
    links=["https://github.com/deepspeedai/DeepSpeed/issues/7718"],
    fingerprint=Fingerprint(EPILOGUE, digests=["c8bf19e806cc"]),
)


class RunningSums(Account):
    def has_begun(self, optimizer: Any) -> bool:
        return any(total is not None for total in optimizer.all_grad_tensors.values())

    def drop(self, optimizer: Any, everything: bool) -> None:
        optimizer.all_grad_tensors.update(dict.fromkeys(optimizer.all_grad_tensors))
        self.corrections.clear()

    def held(self, optimizer: Any) -> Iterable[Any]:
        return (
            gradient for total in optimizer.all_grad_tensors.values() for gradient in total or ()
        )


accounts = Accounts(RunningSums)
accounts.follow(patch, lambda method: patch.wrap(f"{ZERO_1_AND_2}.{method}"))


@patch.wrap(EPILOGUE)
def add_to_the_running_sum(original: Original, self: Any) -> None:
    account = accounts.in_pass(self)
    if account is None:
        original(self)
        return
    begun = {
        group: total
        for group, total in self.all_grad_tensors.items()
        if total is not None and self.averaged_gradients.get(group) is None
    }
    if begun:
        account.correct(patch, "lost")
    self.averaged_gradients.update(begun)
    original(self)
    for group, total in begun.items():
        if self.averaged_gradients[group] is total:  # the last micro-batch replaces it
            self.averaged_gradients[group] = None
