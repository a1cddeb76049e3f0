"""The first parameter, of the model and of the optimizer, is a frozen integer."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=3, weights="integer"),
    Setup(weights="integer"),
    healthy=Setup(weights="frozen"),
)
