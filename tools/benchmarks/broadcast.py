"""One MPI rank: the patched broadcast of 25 weights' Adam state, against Horovod's own."""

import horovod.torch as hvd
import torch

import trainfix
from tools.benchmarks.measuring import extra_megabytes, ratio, timed

trainfix.apply()
patched = hvd.broadcast_optimizer_state
hvd.init()
weights = [torch.nn.Parameter(torch.zeros(1_000_000)) for _ in range(25)]
for weight in weights:
    weight.grad = torch.ones_like(weight)
optimizer = torch.optim.Adam(weights)
optimizer.step()

patched.__wrapped__(optimizer, 0)  # MPI sets up its buffers
extra = hvd.allgather(torch.tensor([extra_megabytes(lambda: patched(optimizer, 0))])).max()
ours, theirs = (
    timed(lambda: patched(optimizer, 0)),
    timed(lambda: patched.__wrapped__(optimizer, 0)),
)
time = ratio(ours, theirs, 30)
if hvd.rank() == 0:
    print(f"{time:.2f}x time, {extra:.1f} MB extra (the largest tensor is 3.8 MB)")
