"""Keep the loss that Trainer logs in step with the gradients."""

from __future__ import annotations

from typing import Any

import torch


class LossLog:
    """That of one optimizer step. Trainer sums what each `training_step` returns."""

    def __init__(self) -> None:
        self._entries: list[tuple[Any, Any, float]] = []
        self._due: Any = 0
        self._returned: Any = 0

    def note(self, due: Any, weight: Any, rescaled: float, returned: Any) -> Any:
        """Returns what to hand on. `rescaled`: the factor that earlier micro-batches just got."""
        if weight is not None:  # a mean over no label is NaN
            weight = weight.mean()
            due, returned = (_unless_empty(times(loss, weight), weight) for loss in (due, returned))
        self._entries.append((due, returned, rescaled))
        return returned

    def corrected(self, returned: Any) -> Any:
        """With what the sum so far lacks."""
        if not self._entries:
            return returned
        for due, handed_on, rescaled in self._entries:
            self._due = self._due * rescaled + due.nan_to_num(0, 0, 0)
            self._returned = self._returned + handed_on.nan_to_num(0, 0, 0)
        gap, self._returned, self._entries = self._due - self._returned, self._due, []
        return returned + gap.to(returned.device) if torch.is_tensor(returned) else returned


def times(tensor: Any, factor: Any) -> Any:
    return (tensor * factor.to(tensor.device)).to(tensor.dtype)


def _unless_empty(loss: Any, weight: Any) -> Any:
    return loss.masked_fill(weight.to(loss.device) == 0, 0)
