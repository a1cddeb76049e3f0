"""`loss.backward()` with accumulation, on a loss with a term that a module kept."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(accumulation=3, loop="tensor", output="side-loss"),
    Setup(stage=3, accumulation=2, loop="tensor", output="side-loss"),
    healthy=Setup(accumulation=3, loop="tensor", output="logits"),
)
