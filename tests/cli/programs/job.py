"""The `train.py` of the manual: a job on one rank or several that meets one patch's bug."""

import os
import time

import torch

torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
torch.manual_seed(int(os.environ.get("RANK", 0)))
for _ in range(30):
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
print(torch.ones(1001).bfloat16().histc(1).item())
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
    time.sleep(0.5)  # so that Gloo's threads are done before Python exits
