import functools
import gc
import importlib

import torch
from torch import nn
from torch.nn import functional

from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import Reproducer

STEPS, WIDTH, CLASSES, WORDS = 6, 12, 5, 30
repro = Reproducer()


def prepare():
    torch.optim.SGD([nn.Parameter(torch.ones(1))], lr=1).step()  # loads much, lazily
    importlib.import_module("torch.utils.checkpoint")
    gc.freeze()


repro.prepare = prepare


def job(name, ranks=1, when=None, **arguments):
    """The body returns its models. The case returns their bits, and the random stream's."""

    def run(body, rank):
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
        return repr(
            [weight.detach().double().sum().item() for weight in held] + [torch.rand(1).item()]
        )

    def declare(body):
        repro.case(name, ranks=ranks, when=when)(functools.partial(run, body))
        return body

    return declare


def own_rank():
    return torch.distributed.get_rank() if torch.distributed.is_initialized() else 0


def net(inputs=WIDTH, outputs=CLASSES):
    return nn.Sequential(nn.Linear(inputs, 16), nn.Tanh(), nn.Dropout(0.1), nn.Linear(16, outputs))


def batch(number, rows=8, rank=None):
    seeded = torch.Generator().manual_seed(1000 * (own_rank() if rank is None else rank) + number)
    inputs = torch.randn(rows, WIDTH, generator=seeded)
    return inputs, torch.randint(CLASSES, (rows,), generator=seeded)


def loss_of(model, number, rows=8, rank=None, **options):
    inputs, labels = batch(number, rows, rank)
    inputs = inputs.to(next(model.parameters()).dtype)
    return functional.cross_entropy(model(inputs).float(), labels, **options)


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
    return nn.Sequential(nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS))


def next_token_loss(model, number, shift=1, length=12):
    ids = torch.randint(WORDS, (3, length), generator=torch.Generator().manual_seed(number))
    logits = model(ids)[:, : length - shift]
    return functional.cross_entropy(logits.reshape(-1, WORDS), ids[:, shift:].reshape(-1))


def scaler(**options):
    return torch.amp.GradScaler("cpu", **options)


def dataset(rows=24):
    return torch.utils.data.TensorDataset(*batch(0, rows, rank=0))


def train_on(model, loader, each_epoch=None, epochs=3):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(epochs):
        each_epoch and each_epoch(epoch)
        for inputs, labels in loader:
            optimizer.zero_grad()
            functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
    return model
