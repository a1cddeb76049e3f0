"""Compare the order of Trainer's rows with torch's permutations under `data_seed`."""

from __future__ import annotations

import torch

from trainfix.repros.jobs.trainer import prepare
from trainfix.repros.kit.reproducer import CannotRun, Rank, Reproducer, releases, require
from trainfix.repros.transformers._order import rows_seen

ROWS = [{"row": row} for row in range(8)]
HAS_SEEDABLE_SAMPLER = releases("transformers", since="4.38")
repro = Reproducer(prepare)


def order(seed: int) -> list[int]:
    return list(torch.randperm(len(ROWS), generator=torch.Generator().manual_seed(seed)).tolist())


@repro.case("a data_seed of its own", when=HAS_SEEDABLE_SAMPLER)
def own_seed(rank: Rank) -> None:
    try:
        got = rows_seen(rank, ROWS, seed=1, data_seed=10)
    except NotImplementedError as error:
        raise CannotRun("from 4.46, data_seed needs accelerate 1.1") from error
    require(got == order(10) + order(11), f"the two epochs had the rows {got}")


@repro.case("no data_seed", healthy=True, when=HAS_SEEDABLE_SAMPLER)
def healthy(rank: Rank) -> list[float]:
    return rows_seen(rank, ROWS, seed=1)
