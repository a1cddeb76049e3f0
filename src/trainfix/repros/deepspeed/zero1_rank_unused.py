"""ZeRO-1, with ranks that use different layers of the same size."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=1, weights="swapped-by-rank"),
    Setup(stage=1, ranks=3, weights="swapped-by-rank", accumulation=2, offload=True, groups="one"),
    healthy=Setup(stage=1, weights="conditional"),
)
