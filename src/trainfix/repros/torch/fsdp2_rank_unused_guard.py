"""Ranks use different layers under `fully_shard`. It is right to refuse, by name, before a step."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Callable, Sequence

from trainfix.repros import routing, training
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.routing import ONE, OTHER, Routed
from trainfix.repros.torch.fsdp2_rank_unused import FSDP2, prepare, sgd

STEPS = 4


def train(
    rank: Rank,
    make_model: Callable[[], Routed],
    each_layer: bool = False,
    replicas: int = 1,
) -> str | None:
    import torch
    from torch.distributed.device_mesh import init_device_mesh

    join_ranks(rank)
    shape: Sequence[int] = [replicas] * (replicas > 1) + [rank.world_size // replicas]
    names = ("replicate", "shard")[-len(shape) :]
    mesh = init_device_mesh("cpu", tuple(shape), mesh_dim_names=names)
    model, plain = make_model(), make_model()
    for module in (*(model.layers if each_layer else ()), model):
        importlib.import_module(FSDP2).fully_shard(module, mesh=mesh)
    optimizer, taken = sgd(model), []
    rank.must_end_within(40)

    def loop() -> None:
        for step in range(STEPS):
            model(step, rank.number).backward()
            optimizer.step()
            optimizer.zero_grad()
            taken.append(step)

    if routing.is_refused(loop, lambda: len(taken), len(model.together)):
        return None
    got = {name: parameter.full_tensor().detach() for name, parameter in model.named_parameters()}
    start = training.weights_of(plain)
    want = training.train_plainly(plain, sgd(plain).step, training.numbered(STEPS, rank.world_size))
    training.require_same_update(got, want, start, training.TOLERANCES[torch.float32])
    return training.digest(got)


repro = Reproducer(prepare)
case = partial(repro.case, ranks=2, when=releases("torch", since="2.6"))
case("a layer a rank")(partial(train, make_model=partial(Routed, [], ONE, OTHER)))
# On a CPU, the oldest releases cannot train these layers when each is sharded.
case("a sharded layer a rank, after both ways", when=releases("torch", since="2.10"))(
    partial(train, make_model=partial(Routed, [ONE, OTHER, ONE], ONE, OTHER), each_layer=True)
)
case("all go both ways together", healthy=True)(
    partial(train, make_model=partial(Routed, [ONE, OTHER], ONE, ONE))
)
