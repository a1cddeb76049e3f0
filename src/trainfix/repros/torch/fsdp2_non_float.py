"""Train under `fully_shard` with frozen tables that bf16 could not hold."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any, Sequence

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

FSDP2 = "torch.distributed._composable.fsdp"  # newer releases keep this name too
STEPS = 3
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


def shard(
    rank: Rank, dtypes: Sequence[torch.dtype], bf16: bool = False, apart: bool = False, **how: Any
) -> models.Net:
    """apart: the tables are sharded by themselves, and not with the layers."""
    from torch.distributed.device_mesh import init_device_mesh

    fsdp = importlib.import_module(FSDP2)
    join_ranks(rank)
    policy = fsdp.MixedPrecisionPolicy(
        torch.bfloat16 if bf16 else None, torch.float32, cast_forward_inputs=False
    )
    mesh, model = init_device_mesh("cpu", (rank.world_size,)), model_with(dtypes)
    for part in [model.layers[2], model] if apart else [model]:
        fsdp.fully_shard(part, mesh=mesh, mp_policy=policy, **how)
    return model


def check_shards(rank: Rank) -> None:
    tables = shard(rank, INTEGERS).layers[2]
    for dtype, table in zip(INTEGERS, tables.parameters()):
        require((table.dtype, table.requires_grad) == (dtype, False), f"{dtype} became {table}")
        own = TABLES[dtype][3:] if rank.number else TABLES[dtype][:3]
        require(table.to_local().tolist() == own, f"the shard of {dtype} is {table.to_local()}")


def train(rank: Rank, dtypes: Sequence[torch.dtype], bf16: bool = False, **how: Any) -> str:
    """Each forward pass checks the tables."""
    model, plain = shard(rank, dtypes, bf16, **how), model_with(dtypes)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for step in range(STEPS):
        optimizer.zero_grad()
        model(step, rank.number).backward()
        optimizer.step()

    trained = {
        name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad
    }
    got = {name: weight.full_tensor().detach() for name, weight in trained.items()}
    start, dtype = training.weights_of(plain), torch.bfloat16 if bf16 else torch.float32
    step_plainly = torch.optim.SGD(plain.parameters(), lr=0.5).step
    want = training.train_plainly(
        plain, step_plainly, training.numbered(STEPS, rank.world_size), dtype=dtype
    )
    want = {name: weight for name, weight in want.items() if "table" not in name}
    training.require_same_update(got, want, start, training.TOLERANCES[dtype])
    return training.digest(got)


repro = Reproducer(lambda: importlib.import_module(FSDP2))
repro.case("shard", ranks=2)(check_shards)

if hasattr(torch.cpu.Stream, "record_event"):  # else FSDP2 can shard on a CPU, but not train
    mixed = partial(repro.case, ranks=2, when=releases("torch", since="2.4"))
    mixed("train")(partial(train, dtypes=INTEGERS))
    mixed("train in bf16")(partial(train, dtypes=INTEGERS, bf16=True))
    mixed("complex, in bf16")(partial(train, dtypes=[torch.complex64], bf16=True))
    repro.case("apart, in bf16, and resharded over two of four ranks", ranks=4)(
        partial(train, dtypes=[torch.int64], bf16=True, apart=True, reshard_after_forward=2)
    )
    repro.case("floats only", ranks=2, healthy=True)(partial(train, dtypes=[], bf16=True))
