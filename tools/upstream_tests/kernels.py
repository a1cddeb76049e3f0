"""Stands in for DeepSpeed's two compiled Adam kernels, which most of its tests would build."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import torch


class Settings(NamedTuple):
    rate: float
    beta1: float
    beta2: float
    eps: float
    step: int
    decouples_decay: bool
    corrects_bias: bool
    decay: float


def adam(weight: Any, gradient: Any, mean: Any, square: Any, how: Settings) -> None:
    value, slope = weight.data.float(), gradient.float()
    if how.decouples_decay:
        value = value * (1 - how.rate * how.decay)
    else:
        slope = slope.add(value, alpha=how.decay)
    new_mean = torch.lerp(slope, mean.float(), how.beta1)
    new_square = torch.lerp(slope.square(), square.float(), how.beta2)
    mean.copy_(new_mean)
    square.copy_(new_square)
    if how.corrects_bias:
        new_mean = new_mean / (1 - how.beta1**how.step)
        new_square = new_square / (1 - how.beta2**how.step)
    weight.data.copy_(value.addcdiv(new_mean, new_square.sqrt() + how.eps, value=-how.rate))


class FusedAdam:
    def multi_tensor_adam(self, size: int, flag: Any, lists: Sequence[Any], *settings: Any) -> None:
        for gradient, weight, mean, square in zip(*lists):
            adam(weight, gradient, mean, square, Settings(*settings))


class CpuAdam:
    def __init__(self) -> None:
        self._decouples_decay = False

    def create_adam(self, *arguments: Any) -> None:
        self._decouples_decay = arguments[6]

    def destroy_adam(self, number: int) -> None:
        """It holds nothing."""

    def adam_update(self, number: int, step: int, *arguments: Any) -> None:
        rate, beta1, beta2, eps, decay, corrects, weight, gradient, mean, square = arguments
        how = Settings(rate, beta1, beta2, eps, step, self._decouples_decay, corrects, decay)
        adam(weight, gradient, mean, square, how)


def install() -> None:
    from deepspeed.ops import op_builder
    from deepspeed.ops.adam import cpu_adam

    op_builder.FusedAdamBuilder.load = lambda *_, **__: FusedAdam()
    op_builder.CPUAdamBuilder.load = lambda *_, **__: CpuAdam()
    cpu_adam.get_cpu_info = dict  # a slow look at who made the CPU
