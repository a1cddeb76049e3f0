"""An offloaded optimizer, and layers that some micro-batches skip on every rank."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(offload=True, accumulation=2, weights="conditional", clipping=True),
    Setup(stage=1, offload=True, weights="conditional"),
    Setup(offload=True, accumulation=5, weights="conditional", precision="bf16-fp32-sum"),
    healthy=Setup(offload=True, accumulation=2),
)
