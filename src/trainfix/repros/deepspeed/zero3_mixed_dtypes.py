"""An integer parameter is gathered together with float ones."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=3, weights="integer", ranks=3, loop="repeated"),
    healthy=Setup(stage=3),
)
