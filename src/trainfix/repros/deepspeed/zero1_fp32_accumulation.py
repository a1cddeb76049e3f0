"""Offloaded ZeRO-1 with bf16 weights and float32 accumulation."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=1, offload=True, precision="bf16-fp32-sum", accumulation=2),
    Setup(stage=1, offload=True, precision="bf16-fp32-sum", overlap=True),
    healthy=Setup(stage=1, offload=True, precision="bf16"),
)
