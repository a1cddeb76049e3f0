"""Watches that report to a program. It prints what each gave, as JSON."""

import json
import os

import torch
import wandb
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

import trainfix


def train(steps):
    model = torch.nn.Linear(4, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):  # with no zero_grad()
        model(torch.randn(3, 4)).square().mean().backward()
        optimizer.step()


run, writer = wandb.init(mode="disabled"), SummaryWriter("logs")
whole = trainfix.check(3, callback=lambda report: 1 / 0)
again = trainfix.check(callback=lambda report: run.summary.update({"trainfix": report}))
trainfix.check(callback=lambda report: writer.add_text("trainfix", json.dumps(report)))
said = {"before": whole.report, "is_one_watch": again is whole}
train(5)
writer.close()
(text,) = EventAccumulator("logs").Reload().Tensors("trainfix/text_summary")
said.update(whole=whole.report, tensorboard=json.loads(text.tensor_proto.string_val[0]))
said["wandb"] = run.summary["trainfix"]["outcome"]

short = trainfix.check(10)
train(2)
said.update(short=short.wait(), empty=trainfix.check().wait())
print(json.dumps(said), flush=True)
os._exit(0)
