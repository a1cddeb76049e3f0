"""The patches of DDP, FSDP2 and distributed checkpoints, with the compiler and with real files."""

from functools import partial

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import Reproducer, releases, require
from trainfix.repros.routing import Routed
from trainfix.repros.torch import _fsdp2, ddp_static_no_sync

repro = Reproducer(lambda: __import__("torch._dynamo"))
sharded = partial(repro.case, when=releases("torch", since="2.7"))


class Checkpointed(models.Net):
    def transform(self, hidden, micro_step, rank):
        hidden = self.layers[0](hidden)
        for layer in [*self.layers[1:], self.layers[1]]:
            hidden = checkpoint(layer, hidden, use_reentrant=True)
        return hidden


repro.case("a static graph that checkpoints one layer twice", ranks=2)(
    partial(ddp_static_no_sync.train, accumulation=3, net=Checkpointed)
)


@repro.case("compiled DDP", healthy=True)
def compiled_ddp(rank):
    join_ranks(rank)
    found = []
    for option in ("static_graph", "find_unused_parameters"):
        torch._dynamo.reset()
        torch._dynamo.utils.counters.clear()
        model = models.Layer(0)
        run = torch.compile(DistributedDataParallel(model, **{option: True}), backend="eager")
        for step in range(3):
            run(models.batch(step, 0)[0]).sum().backward()
        found += [
            model.weight.grad.tolist(),
            torch._dynamo.utils.counters["stats"]["unique_graphs"],
        ]
    return found


@repro.case("a compiled step with DDP's backward inside", healthy=True)
def compiled_step(rank):
    join_ranks(rank)
    found = []
    for option in ("static_graph", "find_unused_parameters"):
        torch._dynamo.reset()
        model = models.Layer(0)
        ddp = DistributedDataParallel(model, **{option: True})
        run = torch.compile(lambda ddp, inputs: ddp(inputs).sum().backward(), backend="eager")
        for step in range(3):
            run(ddp, models.batch(step, 0)[0])
        found += [model.weight.grad.tolist()]
    return found


def adam_on_shards(rank):
    model = models.Net()
    fully_shard(model, mesh=init_device_mesh("cpu", (rank.world_size,)))
    return model, torch.optim.Adam(model.parameters(), lr=0.1, weight_decay=0.1)


def train(rank, model, optimizer):
    for step in range(2):
        model(step, rank.number).backward()
        optimizer.step()
        optimizer.zero_grad()
    return training.digest(
        {name: parameter.full_tensor() for name, parameter in model.named_parameters()}
    )


@sharded("a look at sharded state", ranks=2)
def look(rank):
    join_ranks(rank)
    run = adam_on_shards(rank)
    get_optimizer_state_dict(*run)
    require(train(rank, *run) == train(rank, *adam_on_shards(rank)), "the look changed the run")


@sharded("a checkpoint read in place, and never set", ranks=2, healthy=True)
def in_place(rank):
    join_ranks(rank)
    first, second = adam_on_shards(rank), adam_on_shards(rank)
    train(rank, *first)
    for act, run in ((dcp.save, first), (dcp.load, second)):
        state = {"model": run[0].state_dict(), "optimizer": get_optimizer_state_dict(*run)}
        act(state, checkpoint_id=rank.scratch / "checkpoint")
    got = train(rank, *second)
    require(got == train(rank, *first), "the resumed run differs")
    return got


@sharded("replicas that use different experts", ranks=2)
def replicas(rank):
    model, plain = (Routed([], (0, 1), (0, 2)) for _ in range(2))
    _fsdp2.shard(rank, [model], replicas=2)
    _fsdp2.train(rank, model)
    _fsdp2.require_plain_weights(rank, model, plain)
