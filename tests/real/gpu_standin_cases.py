"""What the simulated GPUs must do as real ones do. Every proof on them rests on this."""

import copy

import fake_cuda
import torch
import torch.distributed as dist
from torch import nn

from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import Reproducer, releases

repro = Reproducer(prepare=lambda: torch.optim.SGD([torch.ones(1)], lr=1))


def refusal(function, *arguments):
    try:
        function(*arguments)
    except RuntimeError as error:
        return str(error)
    return "accepted"


@repro.case("devices do not mix", gpus=2)
def _(rank):
    first = torch.ones(2, device="cuda:0")
    for other in ("cpu", "cuda:1"):
        assert "same device" in refusal(torch.add, first, first.to(other))
    assert (first + torch.tensor(1.0)).tolist() == [2, 2]
    assert "invalid device ordinal" in refusal(first.to, "cuda:2")
    assert torch.tensor([0, 2, 2]).cuda().histc(3, 0, 2).tolist() == [1, 0, 2]
    assert first.cpu().pin_memory().is_pinned() and not first.cpu().is_pinned()


@repro.case("a view is an inference tensor only if its base is")
def _(rank):
    layer = nn.Linear(2, 2).cuda()
    with torch.inference_mode():
        output = layer(torch.ones(1, 2).cuda())
        assert not layer.weight.t().is_inference()
    assert output.is_inference() and output.t().is_inference()


@repro.case("syncs are counted")
def _(rank):
    values = torch.ones(3, device="cuda")
    with fake_cuda.syncs() as seen:
        total = (values * 2).sum()
        values.to("cpu", non_blocking=True)
        assert not seen
        total.item(), bool(total), values.cpu(), values[values > 0], torch.cuda.synchronize()
    assert sum(seen.values()) == 5, seen
    assert {place.partition(":")[0] for place, _ in seen} == {__name__}


@repro.case("memory is counted")
def _(rank):
    values = torch.ones(256, device="cuda")
    view = values[3:]
    assert torch.cuda.memory_allocated() == 1024
    view.untyped_storage().resize_(0)
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (0, 1024)
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == 0


@repro.case("each device has its own generator and current stream", gpus=2)
def _(rank):
    torch.manual_seed(1)
    host, state = torch.get_rng_state(), torch.cuda.get_rng_state()
    drawn = torch.rand(3, device="cuda").tolist()
    assert torch.equal(host, torch.get_rng_state()) and drawn != torch.rand(3).tolist()
    torch.cuda.set_rng_state(state)
    assert torch.rand(3, device="cuda").tolist() == torch.rand(3, device="cuda:1").tolist() == drawn
    side = torch.cuda.Stream(1)
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() is side is not torch.cuda.current_stream(0)
    assert torch.cuda.current_stream(1) is not side and torch.cuda.current_device() == 0


@repro.case(
    "a fused optimizer skips the step that overflows", when=releases("torch", since="2.4.0")
)
def _(rank):
    model, scaler = nn.Linear(2, 2).cuda(), torch.amp.GradScaler("cuda", init_scale=4)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for size in (1e9, 1.0):
        before = model.weight.clone()
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            output = model(torch.full((1, 2), size, device="cuda"))
        scaler.scale(output.float().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert output.dtype == torch.half and torch.equal(before, model.weight) == (size > 1)
    assert scaler.get_scale() == 2


@repro.case("nccl refuses CPU tensors, and gloo takes them", ranks=2)
def _(rank):
    join_ranks(rank)
    host, pair = torch.ones(2), [torch.ones(2), torch.ones(2)]
    for call in (
        (dist.all_reduce, host),
        (dist.broadcast, host, 0),
        (dist.all_gather, pair, host),
        (dist.all_gather_into_tensor, torch.ones(4), host),
        (dist.reduce_scatter_tensor, torch.ones(1), host),
        (dist.all_to_all_single, torch.ones(2), host),
        (dist.isend, host, 1 - rank.number),
        (dist.all_reduce, host, dist.ReduceOp.SUM, dist.new_group()),
    ):
        assert "device type cpu" in refusal(*call), call
    dist.all_reduce(host, group=dist.new_group(backend="gloo"))
    assert host.tolist() == [2, 2] and dist.get_backend() == "nccl"


@repro.case("nccl averages and coalesces", ranks=2)
def _(rank):
    join_ranks(rank)
    mean, reduced, shard = (torch.full((2,), rank.number + 1.0).cuda() for _ in range(3))
    whole, names = torch.zeros(2, 2).cuda(), [None, None]
    dist.all_reduce(mean, dist.ReduceOp.AVG, async_op=True)
    dist.reduce(reduced, 1)
    with dist._coalescing_manager(device=torch.device(rank.device)):
        dist.all_gather_into_tensor(whole, shard)
    dist.all_gather_object(names, rank.device)
    dist.barrier()
    assert mean.tolist() == [1.5, 1.5] and reduced.tolist() == [1 + 2 * rank.number] * 2
    assert whole.tolist() == [[1, 1], [2, 2]] and names == ["cuda:0", "cuda:1"]


def require_plain_gradients(rank, wrap):
    torch.manual_seed(0)
    plain, rows = nn.TransformerEncoderLayer(4, 2, 4, 0, batch_first=True), torch.rand(2, 3, 4)
    model = wrap(copy.deepcopy(plain).to(rank.device))
    plain(rows)[..., 0].mean().backward()
    own_rows = rows.chunk(rank.world_size)[rank.number].to(rank.device)
    with fake_cuda.syncs() as seen:
        model(own_rows)[..., 0].mean().backward()
    assert not seen, seen
    for weight, reference in zip(model.parameters(), plain.parameters()):
        whole = getattr(weight.grad, "full_tensor", weight.grad.clone)()
        torch.testing.assert_close(whole, reference.grad.to(rank.device))


@repro.case("DataParallel", gpus=2)
def _(rank):
    require_plain_gradients(rank, nn.DataParallel)


@repro.case("DDP", ranks=2)
def _(rank):
    join_ranks(rank)
    require_plain_gradients(rank, nn.parallel.DistributedDataParallel)


@repro.case("FSDP2", ranks=2)
def _(rank):
    from torch.distributed._composable.fsdp import fully_shard

    join_ranks(rank)

    def shard(model):
        fully_shard(model.linear1)  # unlike the root's, its weights are gathered again for backward
        return fully_shard(model)

    require_plain_gradients(rank, shard)
