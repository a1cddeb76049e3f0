"""Healthy jobs and mistakes on two ranks."""

import contextlib
from functools import partial

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grad_norm_
from torch.utils.data import DataLoader, DistributedSampler

from tests.real.jobs import healthy, support
from tests.real.jobs.support import STEPS, loss_of, net, own_rank, train
from trainfix.core.gate import releases

job = partial(support.job, ranks=2)
ALL = "healthy gradient update reach replicas data"
TORCH_2_9 = releases("torch", since="2.9")


@job(f"{ALL} loss: DDP with no_sync", synced=(2,))
@job("unreduced: every backward is under no_sync", synced=())
@job("differs: the last backward is under no_sync", synced=(0,))
def accumulating(synced):
    model = DistributedDataParallel(net(), gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(STEPS):
        optimizer.zero_grad()
        for part in range(3):
            with contextlib.nullcontext() if part in synced else model.no_sync():
                (loss_of(model, 3 * step + part) / 3).backward()
        clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    return model


@job("unreduced: forward goes past the wrapper")
def unwrapped_forward():
    model = DistributedDataParallel(net())
    return train(model, loss=lambda model, number: loss_of(model.module, number))


@job("unwrapped: DDP is forgotten")
def forgotten():
    return train(net())


@job("apart: only rank 0 loads a checkpoint")
def loaded_alone():
    model, saved = DistributedDataParallel(net()), net().state_dict()
    if not own_rank():
        model.module.load_state_dict(saved)
    return train(model)


@job("apart: only rank 0 steps the scheduler")
def scheduled_alone():
    model = DistributedDataParallel(net())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    return train(model, optimizer, after=None if own_rank() else scheduler.step)


@job("rank-means: ranks with different numbers of rows")
def uneven_ranks():
    return train(DistributedDataParallel(net()), loss=partial(loss_of, rows=4 + 8 * own_rank()))


@job("same-rows: no DistributedSampler")
def no_sampler():
    model = DistributedDataParallel(net())
    torch.manual_seed(own_rank())  # so that dropout hides it from the gradients
    return support.train_on(model, DataLoader(support.dataset(), 8))


@job(f"{ALL}: set_epoch", sets_epoch=True)
@job("same-order: set_epoch is forgotten", sets_epoch=False)
def sampled(sets_epoch):
    rows = support.dataset(48)
    sampler, model = DistributedSampler(rows), DistributedDataParallel(net())
    return support.train_on(
        model, DataLoader(rows, 8, sampler=sampler), sets_epoch and sampler.set_epoch
    )


@job(f"{ALL}: ranks on different layers")
def different_layers():
    class Branches(nn.ModuleList):
        def forward(self, inputs):
            return self[own_rank()](inputs)

    return train(DistributedDataParallel(Branches([net(), net()]), find_unused_parameters=True))


@job(f"{ALL}: a GAN under DDP")
def gan():
    return healthy.gan(False, DistributedDataParallel)


@job("healthy gradient replicas: an all-reduce by hand")
def by_hand():
    model = net()
    return train(
        model,
        before=lambda: [
            distributed.all_reduce(parameter.grad.div_(2)) for parameter in model.parameters()
        ],
    )


@job("healthy update: a model of its own on each rank")
def ensemble():
    torch.manual_seed(own_rank())
    return train(net())


@job("healthy update: a hook that compresses gradients")
def compressed():
    def by_sign(_, bucket):
        work = distributed.all_reduce(bucket.buffer().sign_(), async_op=True)
        return work.get_future().then(lambda done: done.value()[0])

    model = DistributedDataParallel(net())
    model.register_comm_hook(None, by_sign)
    return train(model)


@job(f"{ALL}: ZeroRedundancyOptimizer")
def zero_redundancy():
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = DistributedDataParallel(net())
    return train(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01))


@job("healthy gradient update: rank 0 trains a probe besides")
def probing():
    model, probe = DistributedDataParallel(net()), net()
    optimizer = torch.optim.SGD(probe.parameters(), lr=0.1)
    return train(model, after=lambda: own_rank() or train(probe, optimizer, steps=1))


@job("healthy gradient update data loss: FSDP", when=TORCH_2_9, use_orig_params=False)
@job(
    "healthy gradient update data loss: FSDP with its parameters",
    when=TORCH_2_9,
    use_orig_params=True,
)
def sharded(**options):
    from torch.distributed.fsdp import FullyShardedDataParallel

    shard, model = (
        partial(FullyShardedDataParallel, device_id=support.device, **options),
        net(),
    )
    model[0] = shard(model[0])
    model = shard(model)
    return train(model, micro=2, before=lambda: model.clip_grad_norm_(0.1))


@job(f"{ALL} loss: FSDP2", when=TORCH_2_9)
@job("same-rows: FSDP2 with one seed", when=TORCH_2_9, rank=0)
def fully_sharded(rank=None):
    from torch.distributed.fsdp import fully_shard

    mesh, model = distributed.device_mesh.init_device_mesh(support.device.type, (2,)), net()
    for module in (model[0], model):
        fully_shard(module, mesh=mesh)
    clip = partial(clip_grad_norm_, list(model.parameters()), 0.1)
    return train(model, loss=partial(loss_of, rank=rank), micro=2, before=clip)
