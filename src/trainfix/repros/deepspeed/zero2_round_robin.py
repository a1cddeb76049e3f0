"""ZeRO-2 with parameters that are dealt to the ranks in turn."""

from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.deepspeed.driver import OLD_ZERO2, add_named
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
DEALT = OLD_ZERO2._replace(round_robin=True, contiguous=True)

add_named(repro, "two ranks", DEALT)
add_named(repro, "three ranks, accumulation", DEALT._replace(ranks=3, accumulation=2))
add_named(repro, "one rank", DEALT._replace(ranks=1), healthy=True)
