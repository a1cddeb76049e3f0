"""The helpers of `trl.core` that other projects import."""

from __future__ import annotations

import contextlib
import gc
from typing import Any, Iterator, Mapping

import numpy
import torch
from transformers import set_seed as set_seed


def logprobs_from_logits(logits: Any, labels: Any, gather: bool = True) -> Any:
    every = logits.log_softmax(2)
    return every.gather(2, labels[:, :, None])[..., 0] if gather else every


def entropy_from_logits(logits: Any) -> Any:
    return logits.logsumexp(-1) - (logits.softmax(-1) * logits).sum(-1)


def clip_by_value(x: Any, tensor_min: Any, tensor_max: Any) -> Any:
    return x.minimum(tensor_max).maximum(tensor_min)


def masked_mean(values: Any, mask: Any, axis: int | None = None) -> Any:
    over = () if axis is None else (axis,)
    return (values * mask).sum(*over) / mask.sum(*over)


def masked_var(values: Any, mask: Any, unbiased: bool = True) -> Any:
    biased, count = masked_mean((values - masked_mean(values, mask)) ** 2, mask), mask.sum()
    if unbiased and count == 0:
        raise ValueError("The mask hides every value, so there is no variance.")
    return biased * (count / (count - 1)) if unbiased else biased


def whiten(values: Any, shift_mean: bool = True) -> Any:
    return _standardized(values, values.mean(), values.var(), shift_mean)


def masked_whiten(values: Any, mask: Any, shift_mean: bool = True) -> Any:
    return _standardized(values, masked_mean(values, mask), masked_var(values, mask), shift_mean)


def _standardized(values: Any, mean: Any, variance: Any, shift_mean: bool) -> Any:
    centred = (values - mean) * (variance + 1e-8).rsqrt()
    return centred if shift_mean else centred + mean


def flatten_dict(nested: Mapping[str, Any], sep: str = "/") -> dict[str, Any]:
    flat = {}
    for key, value in nested.items():
        if sep in key:
            raise ValueError(f"The key {key!r} holds the separator {sep!r}.")
        if isinstance(value, Mapping):
            flat.update({key + sep + rest: leaf for rest, leaf in flatten_dict(value, sep).items()})
        else:
            flat[key] = value
    return flat


class LengthSampler:
    """Draws from `min_value` up to, and without, `max_value`."""

    def __init__(self, min_value: int, max_value: int) -> None:
        self.values = [*range(min_value, max_value)]

    def __call__(self) -> Any:
        return numpy.random.choice(self.values)


class PPODecorators:
    optimize_device_cache = False

    @classmethod
    @contextlib.contextmanager
    def empty_device_cache(cls) -> Iterator[None]:
        yield
        if cls.optimize_device_cache:
            gc.collect()
            torch.cuda.empty_cache()
