"""Train under `fully_shard` with frozen tables that bf16 could not hold."""

from __future__ import annotations

from functools import partial
from typing import Any, Sequence

import torch

from trainfix.repros.jobs import models
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.torch import _fsdp2

# Five values, so that the shards need padding.
TABLES: dict[torch.dtype, list[Any]] = {
    torch.int64: [2**40 + 1, -3, 0, 257, 5],
    torch.uint8: [255, 3, 0, 1, 129],
    torch.bool: [True, False, False, True, True],
    torch.complex64: [1 + 2j, 3j, 0, -1, 5],
}
INTEGERS = (torch.int64, torch.uint8, torch.bool)


class Tables(torch.nn.Module):
    def __init__(self, dtypes: Sequence[torch.dtype]) -> None:
        super().__init__()
        self.dtypes = dtypes
        for number, dtype in enumerate(dtypes):
            table = torch.nn.Parameter(torch.tensor(TABLES[dtype], dtype=dtype), False)
            self.register_parameter(f"table{number}", table)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        for dtype, table in zip(self.dtypes, self.parameters()):
            require(table.dtype == dtype, f"forward sees {dtype} as {table.dtype}")
            require(table.tolist() == TABLES[dtype], f"forward sees {table.tolist()}")
            require(not table.requires_grad, f"the table of {dtype} is not frozen")
        return hidden.clone()


def model_with(dtypes: Sequence[torch.dtype]) -> models.Net:
    model = models.Net()
    model.layers.insert(2, Tables(dtypes))
    return model


def shard(rank: Rank, dtypes: Sequence[torch.dtype], apart: bool = False, **how: Any) -> models.Net:
    """apart: the tables are sharded by themselves, and not with the layers."""
    model = model_with(dtypes)
    _fsdp2.shard(rank, [model.layers[2], model] if apart else [model], **how)
    return model


def check_shards(rank: Rank) -> None:
    tables = shard(rank, INTEGERS).layers[2]
    for dtype, table in zip(INTEGERS, tables.parameters()):
        require((table.dtype, table.requires_grad) == (dtype, False), f"{dtype} became {table}")
        own = TABLES[dtype][3:] if rank.number else TABLES[dtype][:3]
        require(table.to_local().tolist() == own, f"the shard of {dtype} is {table.to_local()}")


def train(
    rank: Rank, dtypes: Sequence[torch.dtype], dtype: torch.dtype = torch.bfloat16, **how: Any
) -> str:
    """Each forward pass checks the tables."""
    model = shard(rank, dtypes, dtype=dtype, **how)
    _fsdp2.train(rank, model)
    return _fsdp2.require_plain_weights(rank, model, model_with(dtypes), dtype=dtype)


repro = Reproducer(_fsdp2.prepare)
repro.case("shard", ranks=2)(check_shards)
mixed = partial(_fsdp2.case, repro, when=releases("torch", since="2.4"))
mixed("train")(partial(train, dtypes=INTEGERS, dtype=torch.float32))
mixed("train in bf16")(partial(train, dtypes=INTEGERS))
mixed("complex, in bf16")(partial(train, dtypes=[torch.complex64]))
_fsdp2.case(repro, "apart, in bf16, and resharded over two of four ranks", ranks=4)(
    partial(train, dtypes=[torch.int64], apart=True, reshard_after_forward=2)
)
_fsdp2.case(repro, "floats only", healthy=True)(partial(train, dtypes=[]))
