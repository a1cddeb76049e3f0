"""ZeRO-1 and ZeRO-2 without contiguous gradients."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(contiguous=False),
    Setup(stage=1, ranks=3, contiguous=False, precision="bf16"),
    healthy=Setup(ranks=1, contiguous=False),
)
