"""Jobs under nn.DataParallel, whose backward gives zeros to a weight that it did not reach."""

from functools import partial

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.real.jobs import support
from tests.real.jobs.support import WIDTH, loss_of, net, train

job = partial(support.job, gpus=2)
CORE = "healthy gradient update reach loss"


class Stacked(nn.Module):
    def __init__(self, call_body):
        super().__init__()
        self.first, self.body, self.head = net(outputs=WIDTH), net(outputs=WIDTH), net()
        self.call_body = call_body

    def forward(self, inputs):
        return self.head(self.call_body(self.body, self.first(inputs)))


def detached(body, hidden):
    return hidden + body(hidden).detach()


reentrant = partial(checkpoint, use_reentrant=True)


@job(f"{CORE}: DataParallel with a reentrant checkpoint", call_body=reentrant)
@job(
    f"{CORE}: DataParallel, and a true gradient of zero", call_body=lambda body, x: x + 0 * body(x)
)
@job("healthy gradient update: DataParallel, and an unused module", call_body=lambda _, x: x)
@job("healthy reach: DataParallel, and a penalty alone", call_body=detached, penalty=True)
@job("no-gradient: DataParallel, and a stray detach", call_body=detached)
@job("no-gradient: DataParallel checkpoints frozen inputs", call_body=reentrant, frozen=True)
def replicated(call_body, frozen=False, penalty=False):
    model = Stacked(call_body)
    model.first.requires_grad_(not frozen)

    def with_penalty(wrapped, number):
        squares = [weight.pow(2).sum() for weight in model.body.parameters()]
        return loss_of(wrapped, number) + torch.stack(squares).sum()

    return train(nn.DataParallel(model), loss=with_penalty if penalty else loss_of)
