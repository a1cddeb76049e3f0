"""Which rows torch's DataLoader hands out, and which of its epochs are trained on."""

from __future__ import annotations

from typing import Any, Iterator, Mapping

import torch
from torch.utils.data import dataloader

from trainfix.checking.records import Values
from trainfix.checking.watching.backward import Autograd
from trainfix.checking.watching.calls import BackwardCall
from trainfix.checking.watching.hooks import Hooks, Observation
from trainfix.checking.watching.sampling import Sample, Sampler, coordinates

_KEPT_ROWS, _KEPT_BATCHES = 64, 4
_SAMPLED_TYPES = (torch.float32, torch.float64, torch.int32, torch.int64, torch.uint8)


class Epoch:
    def __init__(self, loader: Any) -> None:
        self.dataset = id(loader.dataset)
        self.is_shuffled = _shuffles(loader)
        self.rows: list[int] = []
        self.batches: list[Sample] = []  # those not yet trained on
        self.trained = 0  # how often a backward call came right after one of its batches


class Loaders:
    def __init__(self, hooks: Hooks, sampler: Sampler, autograd: Autograd) -> None:
        self._sampler = sampler
        self._epochs: dict[int, Epoch] = {}  # by the iterator's id
        self._starting: Epoch | None = None
        self._latest: Epoch | None = None
        self._trained: list[Epoch] = []
        self._batches: list[Sample] = []
        autograd.on_start.append(self._start)
        hooks.around(dataloader.DataLoader, "__iter__", self._iterate)
        hooks.around(dataloader._BaseDataLoaderIter, "_next_index", self._next_index)
        hooks.around(dataloader._BaseDataLoaderIter, "__next__", self._next)

    def take(self) -> tuple[list[Values], list[tuple[int, list[int]]]]:
        """This step's batches, and the shuffled epochs that have got far enough to compare."""
        batches, self._batches = self._batches, []
        # Only one such call may follow a validation loop, on a batch that was fetched before it.
        ready = [epoch for epoch in self._trained if epoch.trained > 1]
        self._trained = [epoch for epoch in self._trained[-2:] if epoch not in ready]
        epochs = [(epoch.dataset, epoch.rows) for epoch in ready if epoch.is_shuffled]
        return [batch.values for batch in batches], epochs

    def _iterate(self, loader: Any) -> Observation:
        epoch = self._starting = Epoch(loader)  # workers are sent rows before this call returns
        try:
            self._epochs[id((yield))] = epoch
        finally:
            self._starting = None

    def _next_index(self, iterator: Any) -> Observation:
        index = yield
        epoch = self._starting or self._epochs.get(id(iterator))
        if epoch is not None and len(epoch.rows) < _KEPT_ROWS:
            rows = index if isinstance(index, list) else [index]
            epoch.rows += [row for row in rows[:_KEPT_ROWS] if type(row) is int]

    def _next(self, iterator: Any) -> Observation:
        batch = yield
        epoch = self._latest = self._epochs.get(id(iterator))
        if epoch is not None and len(epoch.batches) < _KEPT_BATCHES:
            epoch.batches += [
                self._sampler.take(tensor, coordinates(tensor.numel()))
                for tensor in _tensors_in(batch)
            ]

    def _start(self, _: BackwardCall, __: list[Any]) -> None:
        epoch, self._latest = self._latest, None
        if epoch is not None:
            self._trained += [] if epoch.trained else [epoch]
            self._batches += epoch.batches
            epoch.trained, epoch.batches = epoch.trained + 1, []


def _tensors_in(batch: Any) -> Iterator[Any]:
    if type(batch) is torch.Tensor:
        if batch.layout == torch.strided and batch.dtype in _SAMPLED_TYPES:
            yield batch
    elif isinstance(batch, (Mapping, list, tuple)):
        for part in list(batch.values() if isinstance(batch, Mapping) else batch)[:_KEPT_BATCHES]:
            yield from _tensors_in(part)


def _shuffles(owner: Any, depth: int = 4) -> bool:
    fields = getattr(owner, "__dict__", {})
    if "RandomSampler" in type(owner).__name__ or fields.get("shuffle") is True:
        return True
    inner = (fields.get(name) for name in ("sampler", "batch_sampler"))
    return depth > 0 and any(
        _shuffles(sampler, depth - 1) for sampler in inner if sampler is not None
    )
