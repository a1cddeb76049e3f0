"""What must still work while torch-autocast-no-grad follows autocast and the gradient modes."""

import copy
import pickle
import threading

import torch
from torch.utils.checkpoint import checkpoint

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.kit.reproducer import Reproducer, require

repro = Reproducer(lambda: __import__("torch._dynamo"))


class Distilled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.student, self.teacher = models.Layer(0), models.Layer(1)

    def forward(self, inputs):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            hidden = self.student(inputs)
            with torch.no_grad():
                target = self.teacher(inputs)
            return (self.student(hidden) - target).float().pow(2).sum()


class Modes(Distilled):
    @torch.no_grad()
    def target(self, inputs):
        return self.teacher(inputs)

    def forward(self, inputs):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            with torch.set_grad_enabled(False):
                target = self.teacher(inputs) + self.target(inputs)
            with torch.enable_grad():
                return (self.student(inputs) - target).float().pow(2).sum()


class Broken(Distilled):
    def forward(self, inputs):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            with torch.no_grad():
                torch._dynamo.graph_break()
                target = self.teacher(inputs)
            return (self.student(inputs) - target).float().pow(2).sum()


def inputs():
    return models.batch(0, 0)[0]


def gradient(model, run=None):
    (model if run is None else run)(inputs()).backward()
    require(torch.is_autocast_cache_enabled(), "the cache was left off")
    return training.digest({"student": model.student.weight.grad})


@repro.case("torch.compile", healthy=True)
def compiled(rank):
    found = []
    for model in (Distilled(), Modes(), Broken()):
        whole = not isinstance(model, Broken)
        found += [gradient(model, torch.compile(model, backend="aot_eager", fullgraph=whole))]
    layer = torch.compile(models.Layer(0), backend="aot_eager", fullgraph=True)
    with torch.autocast("cpu", dtype=torch.bfloat16), torch.no_grad():
        return [*found, layer(inputs()).tolist()]


@repro.case("TorchScript, fx, pickle and deepcopy", healthy=True)
def copies(rank):
    makers = (torch.jit.script, torch.fx.symbolic_trace, copy.deepcopy)
    for block in (torch.no_grad(), torch.autocast("cpu"), torch.enable_grad()):
        with pickle.loads(pickle.dumps(block)):
            pass
    return [gradient(make(Distilled())) for make in makers]


@repro.case("shared weights in checkpoints, with the backward inside autocast", healthy=True)
def checkpoints(rank):
    found = []
    for reentrant in (True, False):
        model = Distilled()
        with torch.autocast("cpu", dtype=torch.bfloat16):
            loss = checkpoint(model, inputs().requires_grad_(), use_reentrant=reentrant)
        loss.backward()
        with torch.autocast("cpu", dtype=torch.bfloat16):
            found += [gradient(model)]
    return found


@repro.case("an error and another thread, while the cache is bypassed", healthy=True)
def interrupted(rank):
    model, found = Distilled(), []
    other = threading.Thread(target=lambda: found.append(gradient(Distilled())))
    try:
        with torch.autocast("cpu", dtype=torch.bfloat16):
            model.student(inputs())
            with torch.no_grad():
                other.start()
                other.join()
                raise KeyError
    except KeyError:
        return [*found, gradient(model)]
