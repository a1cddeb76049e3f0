"""Ranks that use different layers of the same size, or the same in another order."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(weights="swapped-by-rank", accumulation=2),
    Setup(stage=1, ranks=3, overlap=True, weights="reordered-by-rank"),
    healthy=Setup(accumulation=2),
)
