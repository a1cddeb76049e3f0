import functools
import gc
import importlib
import os

import torch
from torch import nn
from torch.nn import functional

from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import Reproducer

STEPS, WIDTH, CLASSES, WORDS = 6, 12, 5, 30
GPU_EVERY = int(os.environ.get("JOBS_GPU_EVERY", 1))
repro = Reproducer()
device = torch.device("cpu")  # of the running case, which has a process to itself


def prepare():
    torch.optim.SGD([nn.Parameter(torch.ones(1))], lr=1).step()  # loads much, lazily
    importlib.import_module("torch.utils.checkpoint")
    gc.freeze()


repro.prepare = prepare


def job(name, ranks=1, when=None, gpus=None, **arguments):
    """The body returns its models. The case returns their bits, and the random streams'."""

    def run(body, rank):
        global device
        device = torch.device(rank.device)
        if ranks > 1:
            join_ranks(rank)
        torch.manual_seed(0)
        models = body(**arguments)
        models = models if isinstance(models, tuple) else (models,)
        held = [
            getattr(parameter, "_local_tensor", parameter)
            for model in models
            for parameter in model.parameters()
        ]
        drawn = [torch.rand(1), torch.rand(1, device=device)]
        return repr([tensor.detach().double().sum().item() for tensor in (*held, *drawn)])

    def declare(body):
        seen = 0 if gpus is None and len(repro.cases) % GPU_EVERY else gpus
        repro.case(name, ranks=ranks, gpus=seen, when=when)(functools.partial(run, body))
        return body

    return declare


def own_rank():
    return torch.distributed.get_rank() if torch.distributed.is_initialized() else 0


def net(inputs=WIDTH, outputs=CLASSES):
    layers = nn.Linear(inputs, 16), nn.Tanh(), nn.Dropout(0.1), nn.Linear(16, outputs)
    return nn.Sequential(*layers).to(device)


def host_batch(number, rows=8, rank=None):
    seeded = torch.Generator().manual_seed(1000 * (own_rank() if rank is None else rank) + number)
    inputs = torch.randn(rows, WIDTH, generator=seeded)
    return inputs, torch.randint(CLASSES, (rows,), generator=seeded)


def batch(*args):
    return [tensor.to(device) for tensor in host_batch(*args)]


def loss_of(model, number, rows=8, rank=None, weight=None, **options):
    inputs, labels = batch(number, rows, rank)
    inputs = inputs.to(next(model.parameters()).dtype)
    weight = weight if weight is None else weight.to(device)
    return functional.cross_entropy(model(inputs).float(), labels, weight, **options)


def train(model, optimizer=None, loss=loss_of, micro=1, before=None, after=None, steps=STEPS):
    """The right loop. `before` and `after` are called around the optimizer's step."""
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), lr=0.01)
    for step in range(steps):
        optimizer.zero_grad()
        for part in range(micro):
            (loss(model, step * micro + part) / micro).backward()
        before and before()
        optimizer.step()
        after and after()
    return model


def language_model():
    return nn.Sequential(nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)).to(device)


def next_token_loss(model, number, shift=1, length=12):
    ids = torch.randint(WORDS, (3, length), generator=torch.Generator().manual_seed(number))
    ids = ids.to(device)
    logits = model(ids)[:, : length - shift]
    return functional.cross_entropy(logits.reshape(-1, WORDS), ids[:, shift:].reshape(-1))


def scaler(**options):
    return torch.amp.GradScaler(device.type, **options)


def dataset(rows=24):
    return torch.utils.data.TensorDataset(*host_batch(0, rows, rank=0))


def train_on(model, loader, each_epoch=None, epochs=3):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(epochs):
        each_epoch and each_epoch(epoch)
        for inputs, labels in loader:
            optimizer.zero_grad()
            functional.cross_entropy(model(inputs.to(device)), labels.to(device)).backward()
            optimizer.step()
    return model
