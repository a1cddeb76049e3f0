"""Several backward calls before one step, with no accumulation in the config."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(accumulation=3, loop="repeated"),
    Setup(stage=1, accumulation=2, loop="forwards-first", weights="conditional"),
    healthy=Setup(stage=1, accumulation=2),
)
