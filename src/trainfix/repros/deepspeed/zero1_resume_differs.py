"""Resume ZeRO half way through a schedule, and compare with the run that never stopped."""

from trainfix.repros.deepspeed import _start
from trainfix.repros.deepspeed._resume import STATEFUL, add_case
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(_start.prepare)
add_case(repro, "ZeRO-1", STATEFUL._replace(stage=1))
add_case(repro, "ZeRO-2, warming up", STATEFUL._replace(stage=2, scheduler="WarmupLR"))
add_case(repro, "no schedule", STATEFUL._replace(stage=1, scheduler="none"), healthy=True)
