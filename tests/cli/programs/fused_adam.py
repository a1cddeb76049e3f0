"""DeepSpeed's FusedAdam, with its own `step`. Torch's arithmetic stands in for the GPU's kernel."""

import types

import torch
from deepspeed.ops.adam import fused_adam

import trainfix


def kernel(chunk, flag, lists, rate, first, second, eps, count, *_):
    for gradient, weight, mean, square in zip(*lists):
        mean.lerp_(gradient, 1 - first)
        square.lerp_(gradient**2, 1 - second)
        weight -= rate * mean / (1 - first**count) / ((square / (1 - second**count)).sqrt() + eps)


built = types.SimpleNamespace(multi_tensor_adam=kernel)
fused_adam.FusedAdamBuilder = lambda: types.SimpleNamespace(load=lambda: built)
watch = trainfix.check(4)
model = torch.nn.Linear(8, 2)
optimizer = fused_adam.FusedAdam(model.parameters(), lr=0.01)
for _ in range(4):
    model(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
print(watch.report["outcome"], watch.report["rules"]["update"]["state"])
