"""ZeRO-2 with parameters that are dealt to the ranks in turn."""

from trainfix.repros.deepspeed import _start
from trainfix.repros.deepspeed._engine import OLD_ZERO2, add_named
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(_start.prepare)
DEALT = OLD_ZERO2._replace(round_robin=True, contiguous=True)

add_named(repro, "two ranks", DEALT)
add_named(repro, "three ranks, accumulation", DEALT._replace(ranks=3, accumulation=2))
add_named(repro, "one rank", DEALT._replace(ranks=1), healthy=True)
