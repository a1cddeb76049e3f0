"""An empty group, and a scheduler with a setting for each group."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(groups="empty-first", scheduler="lambda"),
    Setup(stage=3, groups="empty-middle", scheduler="factory"),
    healthy=Setup(groups="empty-first"),
)
