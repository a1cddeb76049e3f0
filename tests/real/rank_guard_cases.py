"""Run in a stack, with the defaults: ranks that would crash or hang, and ranks that may differ."""

import itertools
from functools import partial
from unittest import mock

import torch

from trainfix.core.errors import TrainfixError
from trainfix.repros import training
from trainfix.repros.deepspeed.rank_unused_guard import refuses
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.jobs.job import deepspeed_job
from trainfix.repros.kit.reproducer import Reproducer, releases, require
from trainfix.repros.routing import ONE, OTHER, Routed, is_refused
from trainfix.repros.torch import fsdp2_rank_unused_guard as fsdp2
from trainfix.repros.torch._fsdp2 import sgd

repro = Reproducer(startup.prepare)
ALL = (0, 1, 2, 3)
MODELS = {
    "one skips a layer from the start": partial(Routed, [], ONE, ALL),
    "one skips a layer later": partial(Routed, [ALL] * 3, ONE, ALL),
    "one takes up a layer later": partial(Routed, [ONE] * 3, ALL, ONE),
}
ZERO = [
    deepspeed_job(stage=1, overlap=True, groups="one"),
    deepspeed_job(stage=2, ranks=3, bucket=40, groups="one"),
    deepspeed_job(stage=3, groups="one"),
]
fsdp2_case = partial(repro.case, when=releases("torch", since="2.10"))
fsdp2_on_cpus = partial(fsdp2_case, gpus=0)  # these build their own meshes and groups


def leaving(rank, train, **options):
    """As a real rank does once it has refused. Its peers may be waiting for it."""
    if train(rank, **options) is None:
        raise SystemExit("it refused by name")


for job, (name, make) in itertools.product(ZERO, MODELS.items()):
    repro.case(f"stops {job}: {name}", ranks=job.ranks)(
        partial(leaving, train=refuses, job=job, make_model=make, sound_steps=len(make.args[0]))
    )
repro.case("stops three ranks, of which one has another order", ranks=3)(
    partial(leaving, train=refuses, job=deepspeed_job(ranks=3, weights="reordered-by-rank"))
)
for each_layer, (name, make) in itertools.product((False, True), MODELS.items()):
    fsdp2_case(f"stops FSDP2 each_layer={each_layer}: {name}", ranks=2)(
        partial(leaving, train=fsdp2.train, make_model=make, each_layer=each_layer)
    )
fsdp2_case("HSDP: one rank parts where all have gone both ways", ranks=4)(
    partial(fsdp2.train, make_model=partial(Routed, [ONE, OTHER, ONE], ONE, OTHER), replicas=2)
)


@fsdp2_on_cpus("FSDP2 with no sharded root", ranks=2)
def no_root(rank):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    join_ranks(rank)
    model, mesh = Routed([], ONE, OTHER), init_device_mesh("cpu", (2,))
    for layer in model.layers:
        fully_shard(layer, mesh=mesh)
    try:
        model(0, rank.number)
    except TrainfixError as error:
        require("weight (sharded module 3)" in str(error), str(error))
    else:
        require(False, "the ranks gathered different layers together")


@fsdp2_on_cpus("HSDP's replicas may evaluate apart", ranks=4)
def replicas_evaluate_apart(rank):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    join_ranks(rank)
    model = models.Net()
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    for module in (*model.layers, model):
        fully_shard(module, mesh=mesh, reshard_after_forward=True)
    optimizer, own = sgd(model), sgd(models.Net())
    for step in range(3):
        with torch.no_grad():
            for _ in range(1 + rank.number // 2):
                model(step, rank.number)
        model(step, rank.number).backward()
        if rank.number == 0:
            own.step()
        optimizer.step()
    require(len(optimizer.param_groups[0]["params"]) == 4, "the optimizer lost its weights")


@fsdp2_on_cpus("HSDP's replicas may average in a group of their own making", ranks=2)
def own_group(rank):
    """As libraries for fault tolerance do: torch.distributed has no record of it."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    join_ranks(rank)
    dist, model, plain = torch.distributed, models.Net(), models.Net()
    store = dist.PrefixStore("replicas", dist.distributed_c10d._get_default_store())
    mesh = init_device_mesh("cpu", (2, 1), mesh_dim_names=("replicate", "shard"))
    groups = [dist.ProcessGroupGloo(store, rank.number, 2), mesh.get_group(1)]
    with mock.patch.object(mesh, "get_group", groups.__getitem__):
        fully_shard(model, mesh=mesh)
    model(0, rank.number).backward()
    sgd(model).step()
    got = {name: parameter.to_local().detach() for name, parameter in model.named_parameters()}
    start = training.weights_of(plain)
    want = training.train_plainly(plain, sgd(plain).step, training.numbered(1, 2))
    training.require_same_update(got, want, start, training.TOLERANCES[torch.float32])


def sharded(rank, model):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    join_ranks(rank)
    return fully_shard(model, mesh=init_device_mesh("cpu", (rank.world_size,)))


@fsdp2_on_cpus("FSDP2's ranks may differ while they do not sync", ranks=2)
def no_sync(rank):
    model = sharded(rank, Routed([], ONE, OTHER))
    optimizer = sgd(model)
    for step in range(3):
        for route in (rank.number, 1 - rank.number):
            model.set_requires_gradient_sync(route != rank.number)
            model(step, route).backward()
        optimizer.step()
        optimizer.zero_grad()


@fsdp2_on_cpus("some ranks may step a sharded model of their own", ranks=2)
def own_sharded_model(rank):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    model, plain = sharded(rank, models.Net()), models.Net()
    alone = init_device_mesh("cpu", (2, 1), mesh_dim_names=("apart", "shard"))["shard"]
    side = fully_shard(models.Net(), mesh=alone)
    rank.must_end_within(20)
    for micro_step in range(2):
        (model(micro_step, rank.number) / 2).backward()
        if rank.number == 0:
            side(micro_step, 0).backward()
            sgd(side).step()
    sgd(model).step()
    got = {name: parameter.full_tensor().detach() for name, parameter in model.named_parameters()}
    start = training.weights_of(plain)
    want = training.train_plainly(plain, sgd(plain).step, training.numbered(1, 2, 2))
    training.require_same_update(got, want, start, training.TOLERANCES[torch.float32])


@fsdp2_on_cpus("FSDP2 with optimizers inside backward pays one check a step", ranks=2)
def inside_backward(rank):
    from torch.distributed.fsdp import fully_shard

    model = Routed([ONE, OTHER, ONE], ONE, OTHER)
    mesh = sharded(rank, model.layers[0]).weight.device_mesh
    for module in (*model.layers[1:], model):
        fully_shard(module, mesh=mesh)
    for weight in model.parameters():
        optimizer = torch.optim.SGD([weight], lr=0.1)
        weight.register_post_accumulate_grad_hook(lambda _, own=optimizer: own.step())
    with mock.patch("torch.distributed.all_reduce", wraps=torch.distributed.all_reduce) as calls:
        for step in range(3):
            model(step, rank.number).backward()
    require(calls.call_count == 3, f"three steps made {calls.call_count} checks")
    require(is_refused(lambda: model(3, rank.number).backward(), lambda: 0, 0), "it went on")


@repro.case("a leaf module may choose by rank", ranks=2)
def leaf(rank):
    from deepspeed.utils import set_z3_leaf_modules

    class Choice(torch.nn.ModuleList):
        def forward(self, hidden, rank):
            return self[rank](hidden)

    class Model(models.Net):
        def __init__(self):
            super().__init__()
            self.choice = Choice(models.Layer(seed) for seed in (5, 6))
            set_z3_leaf_modules(self, [Choice])

        def transform(self, hidden, micro_step, rank):
            return self.choice(super().transform(hidden, micro_step, rank), rank)

    return driver.train(rank, deepspeed_job(stage=3, groups="one"), Model)
