"""`loss.backward()` with accumulation, on a model that returns its loss and more."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(accumulation=2, loop="tensor", output="tuple"),
    Setup(stage=3, accumulation=3, loop="tensor", output="dict"),
    healthy=Setup(accumulation=3, loop="tensor", output="logits"),
)
