"""Loop over a sampler in Fabric's wrapper for several devices. Its own rule is the reference."""

from __future__ import annotations

from functools import partial

from torch.utils.data import DataLoader

from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.lightning import _fitting
from trainfix.repros.lightning.fabric_sampler_epoch import set_up
from trainfix.repros.lightning.wrapped_sampler_epoch import TwoAnEpoch


def three_epochs(package: str, rank: Rank, first: int) -> list[int]:
    wrap = _fitting.fabric_of(package).utilities.distributed.DistributedSamplerWrapper
    sampler, got = TwoAnEpoch(), []
    wrapper = wrap(sampler, num_replicas=2, rank=0, shuffle=False)
    loader = set_up(package, DataLoader(range(99), sampler=wrapper))
    for epoch in range(first, first + 3):
        sampler.set_epoch(epoch)
        got += [int(sample) for sample in loader]
    require(got == [2 * number for number in range(first, first + 3)], f"the samples are {got}")
    return got


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro = _fitting.reproducer(package)
    repro.case("resumed at epoch 5")(partial(three_epochs, package, first=5))
    repro.case("from the start", healthy=True)(partial(three_epochs, package, first=0))
    return repro
