"""A trainable parameter with no elements, inside a partition and past the last."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(ranks=3, weights="zero-size", precision="bf16"),
    Setup(stage=1, weights="zero-size"),
    Setup(weights="zero-size", offload=True),
    healthy=Setup(stage=1),
)
