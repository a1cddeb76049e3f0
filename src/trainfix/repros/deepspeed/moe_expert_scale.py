"""Two experts, each on a rank of its own."""

from trainfix.repros.deepspeed._experts import add_case
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
add_case(repro, "ZeRO-2", stage=2, spread=2)
add_case(repro, "ZeRO-2, both experts on each rank", stage=2, spread=1)
add_case(repro, "without ZeRO", stage=0, spread=2)
add_case(repro, "without ZeRO, both experts on each rank", stage=0, spread=1, healthy=True)
