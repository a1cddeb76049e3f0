"""Unusual loops on one rank that are all right."""

import copy
import pickle
from functools import partial

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from tests.real.jobs import support
from tests.real.jobs.support import STEPS, WIDTH, batch, job, loss_of, net, train
from trainfix.core.gate import releases

TORCH_2_3 = releases("torch", since="2.3")
CORE = "healthy gradient update reach"


@job(f"{CORE} loss: Adam with decay", name_of="Adam", weight_decay=0.1, amsgrad=True)
@job(f"{CORE} loss: SGD with Nesterov", name_of="SGD", momentum=0.9, nesterov=True)
@job(f"{CORE} loss: SGD with dampening", name_of="SGD", momentum=0.9, dampening=0.3)
@job(f"{CORE} loss: RMSprop", name_of="RMSprop", centered=True, momentum=0.5, weight_decay=0.1)
@job(f"{CORE} loss: Adagrad", name_of="Adagrad", lr_decay=0.1)
@job(f"{CORE} loss: Adadelta", name_of="Adadelta")
@job(f"{CORE} loss: fused AdamW", name_of="AdamW", fused=True, when=releases("torch", since="2.4"))
@job("healthy gradient: an optimizer with no formula", name_of="Adamax")
def with_optimizer(name_of, **options):
    model = net()
    return train(
        model, getattr(torch.optim, name_of)(model.parameters(), lr=0.01, **options), micro=3
    )


@job("healthy loss: the summed gradients are divided, not each loss", limit=None)
@job("healthy loss: the same, and then clipped", limit=0.01)
def divided_in_the_end(limit):
    model = net()

    def divide():
        for weight in model.parameters():
            weight.grad /= 3
        if limit:
            clip_grad_norm_(model.parameters(), limit)

    return train(model, loss=lambda *args: 3 * loss_of(*args), micro=3, before=divide)


@job(f"{CORE} rate: groups, a schedule and clipping")
def scheduled():
    model = net()
    groups = [{"params": model[0].parameters(), "lr": 0.001}, {"params": model[3].parameters()}]
    optimizer = torch.optim.AdamW(groups, lr=0.01)
    warm_up = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 100)
    return train(
        model,
        optimizer,
        before=lambda: clip_grad_norm_(model.parameters(), 0.1),
        after=warm_up.step,
    )


@job(f"{CORE}: clipping by value")
def clipped_by_value():
    model = net()
    return train(model, before=lambda: clip_grad_value_(model.parameters(), 0.01))


@job(f"{CORE}: two optimizers")
def two_optimizers():
    model = net()
    first, second = (
        torch.optim.Adam(model[0].parameters()),
        torch.optim.SGD(model[3].parameters(), 0.1),
    )
    return train(model, first, after=lambda: (second.step(), second.zero_grad()))


@job(f"{CORE}: a GAN", penalty=False)
@job(f"{CORE}: a GAN with a gradient penalty", penalty=True)
def gan(penalty, wrap=lambda model: model):
    maker, critic = wrap(net(outputs=WIDTH)), wrap(net(outputs=1))
    making, judging = (torch.optim.Adam(model.parameters()) for model in (maker, critic))
    score = functional.binary_cross_entropy_with_logits
    ones = torch.ones(8, 1, device=support.device)
    for step in range(STEPS):
        real, fake = batch(step)[0].requires_grad_(penalty), maker(batch(100 + step)[0])
        critic.zero_grad()
        score(critic(real), ones).backward()
        score(critic(fake.detach()), 1 - ones).backward()
        if penalty:
            (slope,) = torch.autograd.grad(critic(real).sum(), real, create_graph=True)
            slope.pow(2).mean().backward()
        judging.step()
        maker.zero_grad()
        score(critic(fake), ones).backward()
        making.step()
    return maker, critic


@job(f"{CORE}: weight averaging, swapped in to evaluate")
def averaged():
    model = net()
    average = torch.optim.swa_utils.AveragedModel(model)

    def evaluate():
        average.update_parameters(model)
        kept = copy.deepcopy(model.state_dict())
        model.load_state_dict(average.module.state_dict())
        model.load_state_dict(kept)

    return train(model, after=evaluate), average


@job(f"{CORE} loss: tied weights and next tokens")
def tied():
    model = support.language_model()
    model[1].weight = model[0].weight
    return train(model, loss=support.next_token_loss, micro=2)


@job(f"{CORE}: frozen weights in the optimizer")
def frozen():
    model = net()
    model[0].requires_grad_(False)
    return train(model)


@job(f"{CORE}: weights that are sometimes or never used")
def branches():
    model = nn.ModuleList([net(), net(), net()])
    return train(model, loss=lambda model, number: loss_of(model[int(number == 4)], number))


@job("healthy gradient: a loss that is a sum", reduction="sum")
@job("healthy gradient: class weights", weight=torch.arange(1.0, 6))
@job("healthy gradient: label smoothing", label_smoothing=0.1)
def with_loss(**options):
    return train(net(), loss=partial(loss_of, **options), micro=3)


@job("healthy gradient: a loss that is weighted on purpose")
def weighted():
    return train(
        net(), loss=lambda model, at: (0.3 + at % 3) * loss_of(model, at, 4 + at % 3), micro=3
    )


@job("healthy gradient: a second loss")
def auxiliary():
    return train(
        net(), loss=lambda model, at: loss_of(model, at) + loss_of(model, 50 + at), micro=2
    )


@job(f"{CORE} loss: uneven micro-batches, divided by the count")
def counted():
    def loss(model, at):
        return 2 * loss_of(model, at, (3, 9)[at % 2], reduction="sum") / 12

    return train(net(), loss=loss, micro=2)


@job("healthy gradient: one short last batch")
def short_last():
    return train(net(), loss=lambda model, at: loss_of(model, at, 3 if at == 5 else 8), micro=2)


@job(f"{CORE} loss: reentrant checkpointing", use_reentrant=True)
@job(f"{CORE} loss: checkpointing", use_reentrant=False)
def checkpointed(use_reentrant):
    def loss(model, number):
        inputs, labels = batch(number)
        logits = checkpoint(model[1:], model[0](inputs), use_reentrant=use_reentrant)
        return functional.cross_entropy(logits, labels)

    return train(net(), loss=loss, micro=2)


@job(f"{CORE}: torch.compile", when=TORCH_2_3)
def compiled():
    return train(
        torch.compile(support.language_model(), backend="aot_eager", fullgraph=True),
        loss=support.next_token_loss,
    )


@job("healthy: a step under torch.compile", when=TORCH_2_3)
def compiled_step():
    model = net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    optimizer.step = torch.compile(optimizer.step, backend="eager")
    return train(model, optimizer)


@job(f"{CORE}: TorchScript, and a model that is pickled")
def scripted():
    model = support.language_model()
    train(
        model,
        loss=support.next_token_loss,
        after=lambda: pickle.loads(pickle.dumps(model)),
        steps=3,
    )
    return train(torch.jit.script(model), loss=support.next_token_loss, steps=3)


@job(f"{CORE} loss: a loss scale, overflows and clipping", when=TORCH_2_3)
@job(f"{CORE}: a loss scale in a fused optimizer", fused=True, when=releases("torch", since="2.4"))
def scaled(**options):
    model, scaler = net(), support.scaler()
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    for step in range(STEPS + 2):
        optimizer.zero_grad()
        scaler.scale(loss_of(model, step) * (1e38 if step in (0, 3) else 1)).backward()
        if not options:
            scaler.unscale_(optimizer)
            clip_grad_norm_(model.parameters(), 0.1)
        scaler.step(optimizer)
        scaler.update()
    return model


@job(f"{CORE} loss: autocast")
def autocast():
    return train(
        net(), loss=torch.autocast(support.device.type, dtype=torch.bfloat16)(loss_of), micro=2
    )


@job(f"{CORE}: bf16 weights at a rate that they can hold", dtype=torch.bfloat16)
@job(f"{CORE}: float64", dtype=torch.float64)
def typed(dtype):
    return train(net().to(dtype), micro=4)


@job("healthy update: float32 masters of one's own")
def own_masters():
    model = net().bfloat16()
    pairs = [
        (parameter, parameter.detach().float().requires_grad_()) for parameter in model.parameters()
    ]

    def hand_over():
        for weight, master in pairs:
            master.grad, weight.grad = weight.grad.float(), None

    def copy_back():
        for weight, master in pairs:
            weight.data.copy_(master)

    return train(
        model, torch.optim.Adam([second for _, second in pairs]), before=hand_over, after=copy_back
    )


@job("healthy: L-BFGS")
def second_order():
    model = net()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3, lr=0.1)

    def closure():
        optimizer.zero_grad()
        loss = loss_of(model, 0)
        loss.backward()
        return loss

    for _ in range(STEPS):
        optimizer.step(closure)
    return model


@job(f"{CORE}: sharpness-aware minimisation")
def sharpness_aware():
    model = net()
    optimizer, weights = torch.optim.SGD(model.parameters(), lr=0.1), list(model.parameters())
    for step in range(STEPS):
        nudges = []
        for sign in (1, -1):
            optimizer.zero_grad()
            loss_of(model, step).backward()
            nudges = nudges or [0.05 * weight.grad for weight in weights]
            for weight, nudge in zip(weights, nudges):
                weight.data.add_(sign * nudge)
        optimizer.step()
    return model


@job(f"{CORE}: adversarial examples")
def adversarial():
    model = net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for inputs, labels in map(batch, range(STEPS)):
        for _ in range(3):
            optimizer.zero_grad()
            functional.cross_entropy(model(inputs.requires_grad_()), labels).backward()
            inputs = (inputs + 0.01 * inputs.grad.sign()).detach()
        optimizer.step()
    return model


@job("healthy update: gradient surgery")
def surgery():
    model = net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(STEPS):
        each = []
        for task in range(2):
            optimizer.zero_grad()
            loss_of(model, 2 * step + task).backward()
            each.append([parameter.grad.clone() for parameter in model.parameters()])
        for weight, first, second in zip(model.parameters(), *each):
            weight.grad = first + second * (first * second > 0)
        optimizer.step()
    return model


@job("healthy update: gradient noise")
def noisy():
    model = net()
    return train(
        model,
        before=lambda: [
            parameter.grad.add_(torch.randn_like(parameter)) for parameter in model.parameters()
        ],
    )


@job(f"{CORE}: a mask in a hook, and weights that are clamped")
def masked():
    model = net()
    model[0].weight.register_hook(lambda gradient: gradient * (gradient > 0))
    return train(model, after=lambda: model[3].weight.data.clamp_(-0.1, 0.1))


@job("healthy update: gradients from autograd.grad")
def functional_gradients():
    model = net()
    optimizer, weights = torch.optim.Adam(model.parameters()), list(model.parameters())
    for step in range(STEPS):
        for weight, gradient in zip(weights, torch.autograd.grad(loss_of(model, step), weights)):
            weight.grad = gradient
        optimizer.step()
    return model


@job(f"{CORE}: a bad batch that is thrown away")
def thrown_away():
    model = net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(STEPS + 1):
        loss_of(model, step).backward()
        if step != 2:
            optimizer.step()
        for weight in model.parameters():
            weight.grad.zero_()
    return model


@job("healthy gradient: sparse embeddings", gpus=0)  # the simulated GPUs have no sparse tensors
def sparse():
    model = support.language_model()
    model[0].sparse = True
    return train(model, torch.optim.SGD(model.parameters(), lr=0.1), support.next_token_loss)


@job(f"{CORE}: an input that is optimised")
def style_transfer():
    model, (inputs, labels) = net().requires_grad_(False), batch(0)
    optimizer = torch.optim.Adam([inputs.requires_grad_()])
    return train(model, optimizer, lambda model, _: functional.cross_entropy(model(inputs), labels))


@job(f"{CORE} data: shuffled epochs", workers=0)
@job(f"{CORE} data: shuffled epochs with workers", workers=1)
def shuffled(workers):
    loader = DataLoader(support.dataset(), 8, shuffle=True, num_workers=workers)
    seeded = partial(torch.Generator().manual_seed, 0)
    checks = DataLoader(support.dataset(), 8, shuffle=True, generator=seeded())
    return support.train_on(
        net(), loader, lambda _: (checks.generator.manual_seed(0), list(checks))
    )


@job(f"{CORE}: epochs in a fixed order")
def unshuffled():
    return support.train_on(net(), DataLoader(support.dataset(), 8))
