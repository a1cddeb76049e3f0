"""bf16 weights and float32 accumulation, outside the pipeline engine."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=0, precision="bf16", groups="undecayed"),
    Setup(stage=1, ranks=3, precision="bf16-fp32-sum", accumulation=2, clipping=True),
    healthy=Setup(stage=0, ranks=1, precision="bf16", groups="undecayed"),
)
