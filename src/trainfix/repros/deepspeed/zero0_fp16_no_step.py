"""The fp16 optimizer that DeepSpeed puts around its own Adam, here around SGD."""

from trainfix.repros.deepspeed import _fp16
from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(healthy=Setup(stage=0))
_fp16.add_case(repro, "FP16_Optimizer", Setup(groups="undecayed"))
