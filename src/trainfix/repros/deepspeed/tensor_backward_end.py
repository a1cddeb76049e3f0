"""`loss.backward()` where counting gradient hooks does not find its end."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=1, accumulation=2, offload=True, weights="recomputed", loop="tensor"),
    Setup(stage=1, contiguous=False, ranks=1, loop="tensor"),
    healthy=Setup(accumulation=2, loop="tensor"),
)
