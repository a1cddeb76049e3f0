"""Import DeepSpeed beside a torch that has no `torch.amp.custom_fwd`."""

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _import
from trainfix.repros.jobs import models
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer()  # the import is what is tested


@repro.case("import, and run ZeRO-3's linear layer")
def run_the_layer(rank: Rank) -> None:
    before = hasattr(torch.amp, "custom_fwd")
    _import.import_cleanly(rank)
    require(hasattr(torch.amp, "custom_fwd") == before, "the import left `custom_fwd` behind")
    from deepspeed.runtime.zero.linear import zero3_linear_wrap

    results = []
    for linear in (zero3_linear_wrap, torch.nn.functional.linear):
        weight = models.initial_weight(0).requires_grad_()
        output = linear(models.batch(0, 0)[0], weight)
        (gradient,) = torch.autograd.grad(output.pow(2).sum(), weight)
        results.append({"the output": output.detach(), "its gradient": gradient})
    training.require_close(results[0], results[1], 1e-5)
