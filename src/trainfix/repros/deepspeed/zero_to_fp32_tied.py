"""Export a model in which two layers share their weight."""

from functools import partial

from trainfix.repros.deepspeed._export import export
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer, releases

repro = Reproducer(startup.prepare)
case = partial(repro.case, when=releases("deepspeed", since="0.4.3"))
case("ZeRO-2")(partial(export, stage=2, tied=True))
case("ZeRO-3", when=releases("deepspeed", since="0.6.4"))(partial(export, stage=3, tied=True))
case("nothing tied", healthy=True)(partial(export, stage=2))
