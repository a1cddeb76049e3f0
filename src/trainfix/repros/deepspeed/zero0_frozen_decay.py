"""Half precision without ZeRO, with a frozen layer in a group that has weight decay."""

from trainfix.repros.deepspeed import _fp16
from trainfix.repros.deepspeed._engine import add_case, reproducer
from trainfix.repros.deepspeed._setup import Setup
from trainfix.repros.kit.reproducer import releases

repro = reproducer(
    Setup(stage=0, precision="bf16", weights="frozen", groups="one"),
    healthy=Setup(stage=0, weights="frozen", groups="undecayed"),
)
add_case(repro, Setup(0, precision="bf16", weights="frozen", groups="undecayed"), healthy=True)
if releases("deepspeed", fixed="0.10.0").covers_installed():
    add_case(repro, Setup(stage=0, weights="frozen", groups="one"))
_fp16.add_case(repro, "FP16_UnfusedOptimizer", Setup(weights="frozen", groups="one"))
