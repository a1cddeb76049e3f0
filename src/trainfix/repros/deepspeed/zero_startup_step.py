"""ZeRO with optimizers that a step on zero gradients changes."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

STEPPED = Setup(startup_step=True)

repro = reproducer(
    STEPPED._replace(stage=1),
    STEPPED._replace(stage=2, optimizer="adamw", groups="undecayed", resume=True),
    STEPPED._replace(stage=3, optimizer="adamw"),
    STEPPED._replace(stage=1, optimizer="adamw", precision="bf16-fp32-sum"),
    healthy=STEPPED._replace(groups="undecayed"),
)
