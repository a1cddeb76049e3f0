"""The first parameter, of the model and of the optimizer, is frozen and of another type."""

import torch

from trainfix.repros.jobs.deepspeed.driver import add_named, reproducer
from trainfix.repros.jobs.job import deepspeed_job
from trainfix.repros.jobs.models import Net
from trainfix.repros.kit.reproducer import releases

repro = reproducer(
    deepspeed_job(stage=3, weights="integer"),
    deepspeed_job(weights="integer"),
    healthy=deepspeed_job(weights="frozen"),
)


def with_a_bf16_layer() -> Net:
    model = Net()
    model.layers[0].to(torch.bfloat16).requires_grad_(False)
    return model


add_named(
    repro,
    "bf16, in a float32 model",
    deepspeed_job(decay=False),
    with_a_bf16_layer,
    when=releases("deepspeed", since="0.7.7"),
)
