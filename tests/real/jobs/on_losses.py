"""What a loss is given, what it gives, and the mode of the layers before it."""

import copy

import torch
from torch import nn
from torch.nn import functional

from tests.real.jobs import support
from tests.real.jobs.healthy import TORCH_2_3
from tests.real.jobs.support import CLASSES, STEPS, WIDTH, batch, job, loss_of, net, train

cross_entropy, nll_loss = functional.cross_entropy, functional.nll_loss
from_logits = functional.binary_cross_entropy_with_logits
from_chances = functional.binary_cross_entropy


def odd(labels):
    return (labels % 2).float()


LOSSES = {
    "activated-twice: a softmax before cross_entropy": lambda out, y: cross_entropy(
        out.softmax(1), y
    ),
    "activated-twice: a sigmoid before a loss of logits": lambda out, y: from_logits(
        out[:, :1].sigmoid().squeeze(1), odd(y)
    ),
    "activated-twice: two sigmoids": lambda out, y: from_chances(
        out[:, 0].sigmoid().sigmoid(), odd(y)
    ),
    "activated-twice?: a sigmoid before cross_entropy": lambda out, y: cross_entropy(
        out.sigmoid(), y
    ),
    "no-log-softmax?: nll_loss of probabilities": lambda out, y: nll_loss(out.softmax(1), y),
    "no-log-softmax?: nll_loss of logits": nll_loss,
    "healthy: log_softmax before cross_entropy": lambda out, y: cross_entropy(
        out.log_softmax(1), y
    ),
    "healthy: the log of a softmax": lambda out, y: nll_loss(out.softmax(1).log(), y),
    "healthy: one sigmoid": lambda out, y: from_chances(out[:, 0].sigmoid(), odd(y)),
    "healthy: a softmax that gates the logits": lambda out, y: cross_entropy(
        out.softmax(1) * out, y
    ),
    "broadcast-target: a column against a row": lambda out, y: functional.mse_loss(
        out[:, :1], odd(y)
    ),
    "broadcast-target: a row against a column": lambda out, y: functional.mse_loss(
        out[:, 0], odd(y)[:, None]
    ),
    "healthy: one prediction for three targets": lambda out, y: functional.mse_loss(
        out[:, :1].expand(8, 3), odd(y)[:, None].expand(8, 3)
    ),
    "zero-gradients: the output is rounded": lambda out, y: cross_entropy(out.round(), y),
    "zero-gradients: there is one class": lambda out, y: cross_entropy(out[:, :1], y * 0),
    "nan-loss: the log of a negative number": lambda out, y: (-out.abs()).log().mean(),
    "healthy signal: rewards that are all negative": lambda out, y: -cross_entropy(out, y),
    "healthy signal: a second loss has no labels": lambda out, y: (
        cross_entropy(out, y * 0 - 100, reduction="sum") + out.pow(2).mean()
    ),
}


def with_loss(function):
    def loss(model, number):
        inputs, labels = batch(number)
        return function(model(inputs), labels)

    return train(net(), loss=loss)


for name, function in LOSSES.items():
    job(name, function=function)(with_loss)


@job("nan-loss?: one micro-batch has no label")
def one_is_empty():
    def loss(model, number):
        inputs, labels = batch(number)
        return cross_entropy(model(inputs), labels * 0 - 100 if number == 3 else labels)

    return train(net(), loss=loss, micro=2)


@job("healthy signal: no sample of the gradient is nonzero")
def rare_rows():
    table, ids = nn.Embedding(1000, 4).to(support.device), torch.tensor([1], device=support.device)
    return train(table, loss=lambda model, _: model(ids).pow(2).mean())


@job("undivided: a loss of two terms is not divided", factor=4)
@job("healthy gradient: a loss of two terms is divided", factor=1)
def two_terms(factor):
    def loss(model, at):
        return factor * (loss_of(model, at) + 0.1 * loss_of(model, 50 + at))

    return train(net(), loss=loss, micro=4)


@job("mean-of-means?: one micro-batch of eight is a little short")
def nearly_even():
    return train(net(), loss=lambda model, at: loss_of(model, at, 100 if at % 8 else 97), micro=8)


def normed():
    layers = nn.Linear(WIDTH, 16), nn.BatchNorm1d(16), nn.Dropout(0.1), nn.Linear(16, CLASSES)
    return nn.Sequential(*layers).to(support.device)


@job("eval-mode: train() is forgotten after an evaluation", returns=False)
@job("healthy mode: an evaluation that builds a graph, after each step", returns=True)
def evaluated(returns):
    model = normed()

    def evaluate():
        loss_of(model.eval(), 99)
        model.train(returns)

    return train(model, after=evaluate)


@job("eval-mode?: train() is never called")
def never_in_train_mode():
    return train(normed().eval())


@job("healthy mode: a compiled model with dropout and batch norm in its tail", when=TORCH_2_3)
def compiled():
    body = torch.compile(normed(), backend="aot_eager", fullgraph=True)
    return train(nn.Sequential(body, nn.Dropout(0.1)))


@job("healthy: TorchScript with dropout and batch norm")
def scripted():
    return train(torch.jit.script(normed()))


@job("healthy: batch norm alone is in eval mode")
def fixed_statistics():
    model = normed()
    model[1].eval()
    return train(model)


@job("healthy mode: a frozen backbone in eval mode, between trained layers")
def frozen_backbone():
    backbone = normed().requires_grad_(False).eval()
    head = nn.Sequential(nn.Linear(CLASSES, CLASSES), nn.Dropout(0.1))
    return train(nn.Sequential(nn.Linear(WIDTH, WIDTH), backbone, head).to(support.device))


@job("healthy mode: a teacher in eval mode")
def distilled():
    model = normed()
    teacher = copy.deepcopy(model).eval().requires_grad_(False)

    def loss(model, number):
        inputs, _ = batch(number)
        return functional.mse_loss(model(inputs), teacher(inputs + 1))

    return train(model, loss=loss)


@job("healthy mode: a GAN whose critic is in eval mode while the other trains")
def critic_in_eval():
    maker, critic = net(outputs=WIDTH), normed()
    making, judging = (torch.optim.Adam(model.parameters()) for model in (maker, critic))
    for step in range(STEPS):
        train(critic.train(), judging, steps=1)
        making.zero_grad()
        critic.eval()(maker(batch(step)[0])).mean().backward()
        making.step()
    return maker, critic
