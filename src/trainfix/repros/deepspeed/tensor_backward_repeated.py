"""Two forward calls, then `loss.backward()` for each."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(accumulation=2, loop="tensor-forwards-first"),
    Setup(stage=3, accumulation=2, loop="tensor-forwards-first"),
    healthy=Setup(accumulation=2, loop="tensor"),
)
