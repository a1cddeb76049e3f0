"""What stands for the things that torchmetrics dropped."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torchmetrics import Metric


def get_num_classes(preds: Any, target: Any, num_classes: int | None = None) -> int:
    return 1 + int(max(preds.max(), target.max())) if num_classes is None else num_classes


class AverageMeter(Metric):  # type: ignore[misc]
    full_state_update = False

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name in ("value", "weight"):
            self.add_state(name, torch.zeros(()), dist_reduce_fx="sum")

    def update(self, value: Any, weight: Any = 1.0) -> None:
        values = torch.as_tensor(value, device=self.device)
        weights = torch.as_tensor(weight, device=self.device).expand_as(values)
        self.value += (values * weights).sum()
        self.weight += weights.sum()

    def compute(self) -> Any:
        return self.value / self.weight


class Accuracy(Metric):  # type: ignore[misc]
    """The share of targets that are met by a label, a probability, or a score for each class."""

    is_differentiable, higher_is_better, full_state_update = False, True, False

    def __init__(self, threshold: float = 0.5, top_k: int = 1, **options: Any) -> None:
        super().__init__(**options)
        self.threshold, self.top_k = threshold, top_k
        for name in ("correct", "total"):
            self.add_state(name, torch.tensor(0), dist_reduce_fx="sum")

    def update(self, preds: Any, target: Any) -> None:
        are_scores = preds.is_floating_point() and preds.dim() == target.dim() + 1
        if are_scores:
            classes, labels = preds.shape[1], preds.topk(self.top_k, dim=1).indices
        elif preds.is_floating_point():
            classes, labels = 2, (preds >= self.threshold).unsqueeze(1)
        else:
            classes, labels = sys.maxsize, preds.unsqueeze(1)
        if target.is_floating_point() or labels[:, 0].shape != target.shape:
            raise ValueError("`target` must hold an integer label for each prediction.")
        if target.numel() and not 0 <= int(target.min()) <= int(target.max()) < classes:
            raise ValueError("`target` holds a label that the predictions have no class for.")
        if self.top_k != 1 and not are_scores:
            raise ValueError("`top_k` needs a score for each class. Give `task` instead.")
        self.correct += (labels == target.unsqueeze(1)).sum()
        self.total += target.numel()

    def compute(self) -> Any:
        return self.correct / self.total
