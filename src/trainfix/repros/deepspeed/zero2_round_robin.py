"""ZeRO-2 with parameters that are dealt to the ranks in turn."""

from functools import partial

from trainfix.repros.deepspeed import _start, _zero2
from trainfix.repros.kit.reproducer import Reproducer
from trainfix.repros.training import Net

repro = Reproducer(_start.prepare)
dealt = partial(_zero2.train, make_model=Net, round_robin_gradients=True, contiguous_gradients=True)

repro.case("two ranks", ranks=2)(dealt)
repro.case("three ranks, accumulation", ranks=3)(partial(dealt, accumulation=2))
repro.case("one rank", healthy=True)(dealt)
