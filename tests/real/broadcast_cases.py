"""Run in a stack: the harder optimizers, and the refusals, on Horovod or else BytePS."""

import importlib
import threading
import time

import torch

from trainfix.core import locate
from trainfix.repros import _broadcast as shared
from trainfix.repros.jobs import models
from trainfix.repros.kit.reproducer import Reproducer, require

LIBRARY = "horovod" if locate.version("horovod") else "byteps"
launching = importlib.import_module(f"trainfix.repros.{LIBRARY}._launcher")
launcher = launching.MpiRanks() if LIBRARY == "horovod" else launching.Cluster()
repro = Reproducer(launching.prepare, launcher)


def several_groups(root):
    first, *rest = shared.weights()
    groups = [{"params": rest, "betas": (0.8, 0.9) if root else (0.5, 0.5)}, {"params": [first]}]
    optimizer = shared.trained(torch.optim.Adam(groups, amsgrad=True), steps=2 if root else 1)
    optimizer.param_groups[1]["lr"] = torch.tensor(0.3 if root else 0.2, dtype=torch.float64)
    return optimizer


def only_the_others_have_state(root):
    optimizer = shared.trained(torch.optim.Adam(shared.weights()), steps=0 if root else 2)
    optimizer.param_groups[0].update({} if root else {"initial_lr": 0.5})
    return optimizer


def odd_tensors(root):
    optimizer = shared.momentum(root)
    weight = optimizer.param_groups[0]["params"][0]
    state, number = optimizer.state[weight], 3 if root else 1
    state["anchor"] = weight.data + 1 if root else weight.data  # must not be written through
    state["sparse"] = (torch.eye(number) * number).to_sparse()
    state["repeated"] = torch.tensor([number]).expand(4)
    state["learned"] = torch.nn.Parameter(torch.ones(2) * number)
    state["tiny"] = torch.tensor([1e-42 * number])
    for name in ("int8", "int16", "float16", "bfloat16", "float64"):
        state[name] = torch.arange(-number, 6 - number).to(getattr(torch, name)).view(2, 3).t()
    optimizer.state["step"] = number  # under no parameter, as MADGRAD keeps it
    return optimizer


@repro.case("harder optimizers, one after another", ranks=3)
def harder_optimizers(rank):
    library = launching.start()
    builds = (several_groups, only_the_others_have_state, odd_tensors, shared.unusual_values)
    for position, build in enumerate(builds * 2):
        root = position % rank.world_size
        broadcast = lambda optimizer: library.broadcast_optimizer_state(optimizer, root)  # noqa: B023, E731
        shared.check(rank, build, root, broadcast)


def odd_entries_on_the_receiver(root):
    optimizer = shared.momentum(root)
    weight = optimizer.param_groups[0]["params"][0]
    state, plain = optimizer.state[weight], torch.arange(64.0).view(8, 8)
    state["in a graph"] = plain.clone() if root else weight.clone()
    state["part of a weight"] = plain[1].clone() if root else weight.data[1]
    state["windows"] = plain[:3, :2].clone() if root else torch.zeros(4).unfold(0, 2, 1)
    shared_memory = torch.zeros(6)
    state["front"] = torch.ones(4) if root else shared_memory[:4]
    state["back"] = -torch.ones(4) if root else shared_memory[2:]
    if hasattr(torch, "resolve_neg"):
        lazy = torch.tensor([5j]).conj()
        state["conjugate here"] = torch.tensor([2j]) if root else lazy
        state["negative here"] = torch.tensor([2.0]) if root else torch.tensor([5j]).conj().imag
        state["conjugate there"] = lazy if root else torch.tensor([2j])
        state["negative there"] = lazy.imag if root else torch.tensor([2.0])
        state["compressed"] = torch.eye(2) if root else torch.eye(2).to_sparse_csr()
        with torch.inference_mode(not root):
            state["for inference"] = torch.ones(2) * root
    return optimizer


@repro.case("entries that cannot be written in place", ranks=2)
def odd_entries(rank):
    library = launching.start()
    rank.must_end_within(60)
    broadcast = lambda optimizer: library.broadcast_optimizer_state(optimizer, 0)  # noqa: E731
    shared.check(rank, odd_entries_on_the_receiver, 0, broadcast)
    optimizer = shared.momentum(rank.number == 0)
    optimizer.param_groups[0]["too long to print"] = 0 if rank.number else 10**5000
    broadcast(optimizer)
    require(optimizer.param_groups[0]["too long to print"] == 10**5000, "the integer was lost")


@repro.case("large state arrives in place, and is never pickled", ranks=2)
def large_state(rank):
    from trainfix.patches._broadcast import outline

    weight = torch.nn.Parameter(torch.zeros(5_000_001))
    optimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.9)
    want = torch.arange(len(weight), dtype=torch.float32)
    own = optimizer.state[weight]["momentum_buffer"] = want * (1 - rank.number)
    require(len(outline.describe(optimizer)[0].skeleton) < 2000, "a tensor was pickled")
    launching.start().broadcast_optimizer_state(optimizer, root_rank=0)
    require(optimizer.state[weight]["momentum_buffer"] is own, "the tensor was replaced")
    require(torch.equal(own, want), "the values differ from the root's")


@repro.case("a wrapped optimizer then trains as plain PyTorch does", ranks=2)
def then_trains(rank):
    from trainfix.repros import training

    library, model, plain = launching.start(), models.Net(), models.Net()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01 + rank.number, weight_decay=0.1)
    optimizer = library.DistributedOptimizer(optimizer, list(model.named_parameters()))
    library.broadcast_optimizer_state(optimizer, root_rank=0)
    for step in range(3):
        optimizer.zero_grad()
        model(step, rank.number).backward()
        optimizer.step()
        # A worker that runs a step ahead can overwrite a sum that BytePS has yet to deliver.
        (rank.scratch / f"step-{step}-{rank.number}").touch()
        while len(list(rank.scratch.glob(f"step-{step}-*"))) < rank.world_size:
            time.sleep(0.01)
    step = torch.optim.AdamW(plain.parameters(), lr=0.01, weight_decay=0.1).step
    want = training.train_plainly(plain, step, training.numbered(3, rank.world_size))
    training.require_close(training.weights_of(model), want, 1e-5)


@repro.case("every rank refuses, and keeps its state", ranks=2)
def refusals(rank):
    library = launching.start()

    def refused(optimizer, root, expected):
        before = repr(optimizer.state_dict())
        try:
            library.broadcast_optimizer_state(optimizer, root)
        except (TypeError, ValueError) as error:
            require(expected in str(error), f"{error} does not say {expected}")
        else:
            require(False, f"no error about {expected}")
        require(repr(optimizer.state_dict()) == before, "a refusal changed the state")

    refused(torch.optim.SGD(shared.weights()[rank.number :], 0.1), 0, "on ranks [1]")
    refused(shared.momentum(rank.number == 0), rank.number, "disagree on root_rank")
    refused(shared.momentum(rank.number == 0), 2, "root_rank is 2")
    refused(torch.optim.LBFGS(shared.weights()), 0, "cannot broadcast torch.optim.LBFGS")
    locked = shared.momentum(rank.number == 0)
    locked.param_groups[0]["lock"] = threading.Lock()
    refused(locked, 0, "lock")
    packed = shared.momentum(rank.number == 0)
    packed.param_groups[0]["packed"] = torch.quantize_per_tensor(torch.ones(2), 1, 0, torch.qint8)
    refused(packed, 0, "neither dense nor sparse")
    shared.check(
        rank, shared.momentum, 0, lambda optimizer: library.broadcast_optimizer_state(optimizer, 0)
    )
