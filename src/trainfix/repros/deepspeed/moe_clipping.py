"""Two experts in float32 without ZeRO, whose gradients are clipped."""

from trainfix.repros.deepspeed._experts import add_case
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
add_case(repro, "one expert on each rank", stage=0, spread=2, clip=0.01)
add_case(repro, "both experts on each rank", stage=0, spread=1, clip=0.01, healthy=True)
