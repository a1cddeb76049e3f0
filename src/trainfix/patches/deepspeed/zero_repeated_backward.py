from __future__ import annotations

from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, Trait, occasional
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.deepspeed._accounts import Accounts
from trainfix.patches.deepspeed._ledger import DISCARDS, Account
from trainfix.patches.deepspeed._targets import ZERO_1_AND_2
from trainfix.patches.deepspeed._zero import sums_in_own_buffer

EPILOGUE = f"{ZERO_1_AND_2}.independent_gradient_partition_epilogue"

patch = Patch(
    "deepspeed-zero-repeated-backward",
    summary="ZeRO-1 and ZeRO-2 keep only the last of several backward calls before one step",
    symptoms=[SILENT, CRASH],
    cause="A backward call that ends a step's accumulation hands over the summed gradients and "
    "forgets the sum. Without accumulation every call does. A further call before `step()` fails "
    "on the missing sum, or from 0.18.3 replaces what was handed over.",
    fix="Adds what was handed over earlier in the step to what replaces it, unless the loop "
    "has thrown it away with `zero_grad()`.",
    affects=releases("deepspeed", since="0.17.6", fixed="0.20.2"),
    meets=occasional("ZeRO-1 or 2, several backward calls", Trait.ZERO12),
    shows_as=WRONG_GRADIENT,
    default_since="0.1.0",
    errors=["'NoneType' object is not iterable"],
    unpatched="only the last backward call before a step counted, or one that `zero_grad()` had "
    "thrown away did.",
    limits=f"{DISCARDS} Muon is not corrected: it updates its momentum in each backward call.",
    needs=["deepspeed-zero2-accumulation"],
    fingerprint=Fingerprint(EPILOGUE, digests=["c8bf19e806cc", "ba56d2c648b5", "27f121fc87f2"]),
)


class HandedOver(Account):
    def has_begun(self, optimizer: Any) -> bool:
        sums = (*optimizer.averaged_gradients.values(), *optimizer.all_grad_tensors.values())
        return not optimizer.cpu_offload and any(total is not None for total in sums)

    def drop(self, optimizer: Any, everything: bool) -> None:
        optimizer.averaged_gradients.update(dict.fromkeys(_handed_over(optimizer)))
        self.retract("lost")
        for group, total in optimizer.all_grad_tensors.items():
            if everything and total is not None:
                optimizer.all_grad_tensors[group] = None
                if any(gradient.any() for gradient in total):
                    self.correct(patch, "kept")


accounts = Accounts(HandedOver)
accounts.follow(patch, lambda method: patch.wrap(f"{ZERO_1_AND_2}.{method}"))


@patch.wrap(EPILOGUE)
def keep_earlier_gradients(original: Original, self: Any) -> None:
    account = accounts.in_pass(self)
    if account is None:
        original(self)
        return
    earlier = _handed_over(self)
    for group in earlier:
        if self.all_grad_tensors.get(group) is None:
            self.averaged_gradients[group] = None
    original(self)
    for group, gradients in earlier.items():
        latest = self.averaged_gradients[group]
        if latest is None:
            self.averaged_gradients[group] = gradients
        elif latest is not gradients:
            # A pass that reached no weight, such as `autograd.grad`'s, hands over zeros.
            if not patch.triggered and any(gradient.any() for gradient in gradients):
                account.correct(patch, "lost")
            for total, gradient in zip(latest, gradients):
                total.add_(gradient)


@patch.wrap(
    EPILOGUE,
    when=releases(
        "deepspeed",
        since=Edge("0.18.5", f"{ZERO_1_AND_2}._clear_param_grad_only"),
        fixed=Edge("0.19.8", f"{ZERO_1_AND_2}._use_compact_grad_partition_buffer"),
    ),
)
def drop_the_reduced_sums(original: Original, self: Any) -> None:
    """ZeRO-1's float32 sums last until the next forward call, and would be counted again."""
    account = accounts.in_pass(self)
    # With no forward call since the last pass, upstream still has those sums, and loses nothing.
    loses_nothing = self._epilogue_ran_this_backward and account and not account.corrections
    original(self)
    if account is not None and self.use_grad_accum_attribute:
        if loses_nothing:
            account.retract("lost")
        for group in self.bit16_groups:
            for param in group:
                param.grad_accum = None


def _handed_over(optimizer: Any) -> dict[int, Any]:
    return {
        group: gradients
        for group, gradients in optimizer.averaged_gradients.items()
        if gradients is not None
        and gradients is not optimizer.all_grad_tensors.get(group)
        and not sums_in_own_buffer(optimizer, group)
    }
