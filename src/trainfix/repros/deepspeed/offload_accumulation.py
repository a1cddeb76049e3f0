"""An offloaded optimizer, with its micro-batches driven in several ways."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(offload=True, accumulation=5),
    Setup(offload=True, accumulation=3, loop="manual", clipping=True),
    Setup(stage=1, offload=True, accumulation=2, loop="repeated"),
    Setup(offload=True, accumulation=2, loop="repeated"),
    healthy=Setup(stage=1, offload=True, accumulation=5),
)
