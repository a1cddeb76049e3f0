"""WarmupLR inherits its rates from groups that differ."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(scheduler="WarmupLR"),
    healthy=Setup(scheduler="WarmupLR", groups="one"),
)
