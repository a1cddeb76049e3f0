"""Two watches that begin after accelerate has captured the optimizer's step, under fp16."""

import torch
from accelerate import Accelerator

import trainfix

accelerator = Accelerator(mixed_precision="fp16")
model = torch.nn.Linear(8, 2)
model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
for _ in range(2):
    watch = trainfix.check(3)
    for _ in range(4):
        accelerator.backward(model(torch.randn(4, 8).cuda()).square().mean() / 100)
        optimizer.step()
        optimizer.zero_grad()
    print(watch.report["outcome"], watch.report["steps"], watch.report["rules"]["update"]["state"])
