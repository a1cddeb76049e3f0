"""Half precision without ZeRO, with optimizers that a step on zero gradients changes."""

from trainfix.repros.deepspeed import _fp16
from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=0, precision="bf16"),
    Setup(stage=0, precision="bf16", optimizer="adamw", groups="undecayed"),
    healthy=Setup(stage=0, precision="bf16", groups="undecayed"),
)
_fp16.add_case(repro, "FP16_UnfusedOptimizer", Setup(optimizer="adamw"))
_fp16.add_case(repro, "FP16_Optimizer", Setup(optimizer="adamw"))
