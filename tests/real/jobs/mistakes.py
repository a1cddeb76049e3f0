"""Classic mistakes on one rank."""

import copy
from functools import partial

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import clip_grad_norm_
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from tests.real.jobs import support
from tests.real.jobs.healthy import TORCH_2_3
from tests.real.jobs.support import STEPS, batch, job, loss_of, net, train


@job("stale: zero_grad is forgotten", calls="backward step")
@job("cleared: zero_grad comes after backward", calls="backward zero step")
@job("thrown-away: zero_grad before each micro-batch", calls="zero backward zero backward step")
@job("undivided: the loss is not divided", calls="zero backward backward backward step")
@job("no-backward: backward is forgotten", calls="zero step")
@job("clipped-early: clipping comes before backward", calls="zero clip backward step")
@job("scaled: optimizer.step with a scaler", calls="zero scaled step", when=TORCH_2_3)
@job("clipped-scaled: no unscale_", calls="zero scaled clip unscaled update", when=TORCH_2_3)
def misordered(calls):
    model, numbers = net(), iter(range(100))
    optimizer = torch.optim.Adam(model.parameters())
    scaler = support.scaler() if "scaled" in calls else None
    actions = {
        "zero": optimizer.zero_grad,
        "backward": lambda: loss_of(model, next(numbers)).backward(),
        "scaled": lambda: scaler.scale(loss_of(model, next(numbers))).backward(),
        "clip": lambda: clip_grad_norm_(model.parameters(), 1.0),
        "step": optimizer.step,
        "unscaled": lambda: scaler.step(optimizer),
        "update": lambda: scaler.update(),
    }
    for call in calls.split() * STEPS:
        actions[call]()
    return model


@job("mean-of-means: micro-batches of unequal length")
def uneven():
    return train(net(), loss=lambda model, at: loss_of(model, at, (3, 9)[at % 2]), micro=2)


@job("unshifted: labels are the inputs", shift=0)
@job("shifted-twice: labels are shifted again", shift=2)
def shifted(shift):
    return train(support.language_model(), loss=partial(support.next_token_loss, shift=shift))


@job("no-optimizer: a head is replaced after the optimizer is made")
def replaced_head():
    model = net()
    optimizer = torch.optim.Adam(model.parameters())
    model[3] = nn.Linear(16, support.CLASSES).to(support.device)
    return train(model, optimizer)


@job("no-gradient: the optimizer has another copy's weights")
def copied():
    model = net()
    return train(copy.deepcopy(model), torch.optim.Adam(model.parameters()))


@job("no-gradient: a stray detach", cut=lambda model, inputs: model[0](inputs).detach())
@job(
    "no-gradient: a reentrant checkpoint of frozen inputs",
    cut=lambda model, inputs: checkpoint(model[0], inputs, use_reentrant=True),
)
def cut_off(cut):
    def loss(model, number):
        inputs, labels = batch(number)
        return functional.cross_entropy(model[1:](cut(model, inputs)), labels)

    return train(net(), loss=loss)


@job("frozen-moves: a layer is frozen and keeps a zero gradient")
def frozen_late():
    model = net()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
    optimizer.zero_grad = partial(optimizer.zero_grad, set_to_none=False)
    loss_of(model, 0).backward()
    optimizer.zero_grad()
    model[0].requires_grad_(False)
    return train(model, optimizer)


@job("rounded-away: bf16 weights at a small rate")
def rounded():
    model = net().bfloat16()
    return train(model, torch.optim.AdamW(model.parameters(), lr=1e-5))


@job("not-finite: a loss of NaN")
def diverged():
    return train(
        net(), loss=lambda model, at: loss_of(model, at) * (float("nan") if at == 2 else 1)
    )


@job("restarted: the optimizer is made inside the loop")
def restarted():
    model = net()
    for _ in range(STEPS):
        train(model, steps=1)
    return model


@job("hidden-step: a step on zeros makes the state")
def primed():
    model = net()
    optimizer = torch.optim.AdamW(model.parameters())
    for weight in model.parameters():
        weight.grad = torch.zeros_like(weight)
    optimizer.step()
    return train(model, optimizer)


@job("astray: the scheduler has the optimizer from before a resume")
def old_optimizer():
    model = net()
    scheduler = torch.optim.lr_scheduler.StepLR(torch.optim.Adam(model.parameters()), 1)
    return train(model, after=scheduler.step)


@job("zero: a warm-up is never stepped")
def cold():
    model = net()
    optimizer = torch.optim.Adam(model.parameters())
    torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 100)
    return train(model, optimizer)


@job("one-rate: OneCycleLR overrides the groups' rates")
def flattened():
    model = net()
    groups = [{"params": model[0].parameters(), "lr": 0.001}, {"params": model[3].parameters()}]
    optimizer = torch.optim.Adam(groups, lr=0.01)
    return train(
        model, optimizer, after=torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, 100).step
    )


@job("same-order: the seed is set in every epoch")
def reseeded():
    loader = DataLoader(support.dataset(), 8, shuffle=True)
    return support.train_on(net(), loader, lambda _: torch.manual_seed(0))
