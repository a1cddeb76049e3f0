"""Export a model that counts in an integer buffer."""

from functools import partial

from trainfix.repros.deepspeed._export import export
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer, releases

repro = Reproducer(startup.prepare)
case = partial(repro.case, when=releases("deepspeed", since="0.4.3"))
case("a count that float32 cannot hold")(partial(export, stage=2, count=2**24 + 1))
case("a small count", healthy=True)(partial(export, stage=2, count=7))
