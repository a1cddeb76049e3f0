"""The optimizer and the schedule that transformers had of its own."""

from __future__ import annotations

import math
from typing import Any

import torch


class AdamW(torch.optim.Optimizer):  # type: ignore[misc]
    """Not torch's: epsilon is added before the bias correction, and decay follows the update."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        correct_bias: bool = True,
        no_deprecation_warning: bool = False,
    ) -> None:
        if lr < 0 or eps < 0 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"AdamW needs lr, eps >= 0 and betas in [0, 1): {lr}, {eps}, {betas}")
        options = {"weight_decay": weight_decay, "correct_bias": correct_bias}
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, **options})

    def step(self, closure: Any = None) -> Any:
        with torch.no_grad():
            loss = closure() if closure else None
            for group in self.param_groups:
                for weight in group["params"]:
                    if weight.grad is not None:
                        self._update(weight, group)
        return loss

    def _update(self, weight: Any, group: dict[str, Any]) -> None:
        gradient, state, (first, second) = weight.grad, self.state[weight], group["betas"]
        if gradient.is_sparse:
            raise RuntimeError("AdamW takes no sparse gradient. Use torch.optim.SparseAdam.")
        if not state:
            zeros = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            state.update(step=0, **zeros)
        count = state["step"] = state["step"] + 1
        mean = state["exp_avg"].mul_(first).add_(gradient, alpha=1 - first)
        square = state["exp_avg_sq"].mul_(second).addcmul_(gradient, gradient, value=1 - second)
        rate = group["lr"]
        if group["correct_bias"]:
            rate = rate * math.sqrt(1 - second**count) / (1 - first**count)
        weight.addcdiv_(mean, square.sqrt().add_(group["eps"]), value=-rate)
        if group["weight_decay"] > 0:
            weight.add_(weight, alpha=-group["lr"] * group["weight_decay"])


def warm_up_linearly(optimizer: Any, warmup_steps: int, t_total: int, last_epoch: int = -1) -> Any:
    from transformers import get_linear_schedule_with_warmup

    return get_linear_schedule_with_warmup(optimizer, warmup_steps, t_total, last_epoch)
