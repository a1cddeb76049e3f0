from __future__ import annotations

import pickle
from fractions import Fraction
from typing import Any

import torch
from torch.utils.data import DataLoader

from trainfix.patches.torch._rows import before, since
from trainfix.repros.kit.reproducer import Rank
from trainfix.repros.torch._examples import examples

BATCHES = [[0, 1], [2, 3]]


def batches(**options: Any) -> Any:
    return [batch.tolist() for batch in DataLoader(range(4), batch_size=2, **options)]


@examples.of("DataLoader(prefetch_factor=)", gives=[BATCHES] * 2, where=before("2.0"))
def later_default(rank: Rank) -> Any:
    return [batches(num_workers=count, prefetch_factor=None) for count in (0, 1)]


@examples.of("DataLoader(prefetch_factor=)", gives=BATCHES, where=since("2.0"))
def earlier_default(rank: Rank) -> Any:
    return batches(prefetch_factor=2)


@examples.of("DataLoader(persistent_workers=)", gives=BATCHES)
def passing_workers(rank: Rank) -> Any:
    return batches(persistent_workers=False)


@examples.of("DataLoader(pin_memory_device=)", gives=BATCHES)
def pinning(rank: Rank) -> Any:
    return batches(pin_memory_device="")


@examples.of("torch.utils.data.default_collate", gives=[1, 2])
def collate(rank: Rank) -> Any:
    from torch.utils.data import default_collate

    return default_collate([{"x": 1}, {"x": 2}])["x"].tolist()


def loaded(rank: Rank, **options: Any) -> Any:
    path = str(rank.scratch / "saved.pt")
    torch.save(torch.arange(3), path)
    return torch.load(path, **options).tolist()


@examples.of("load(weights_only=)", gives=[0, 1, 2])
def release_default(rank: Rank) -> Any:
    return loaded(rank, weights_only=None)


@examples.of("load(weights_only=)", gives=[0, 1, 2], is_refused=True)
def only_weights(rank: Rank) -> Any:
    return loaded(rank, weights_only=True)


@examples.of("load(mmap=)", gives=[0, 1, 2])
def mapped(rank: Rank) -> Any:
    return loaded(rank, mmap=True)


@examples.of("Module.load_state_dict(assign=)", gives=(True, [[5.0]]))
def copied_in(rank: Rank) -> Any:
    layer = torch.nn.Linear(1, 1, bias=False)
    weight = layer.weight
    layer.load_state_dict({"weight": torch.tensor([[5.0]])}, assign=False)
    return layer.weight is weight, weight.tolist()


def loads_a_fraction(rank: Rank, **options: Any) -> bool:
    path = str(rank.scratch / "fraction.pt")
    torch.save(Fraction(1, 3), path)
    try:
        return bool(torch.load(path, **options) == Fraction(1, 3))
    except pickle.UnpicklingError:
        return False


@examples.of("torch.serialization.safe_globals", gives=[True, False], where=since("2.4"))
def allowed_for_a_while(rank: Rank) -> Any:
    with torch.serialization.safe_globals([Fraction]):
        inside = loads_a_fraction(rank, weights_only=True)
    return [inside, loads_a_fraction(rank, weights_only=True)]


@examples.of("torch.serialization.add_safe_globals")
def allowed(rank: Rank) -> Any:
    torch.serialization.add_safe_globals([Fraction])
    try:
        return loads_a_fraction(rank)
    finally:
        getattr(torch.serialization, "clear_safe_globals", list)()
