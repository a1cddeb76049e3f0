"""Export a model with a frozen layer that is not in the optimizer."""

from functools import partial

from trainfix.repros.deepspeed._export import export
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer, releases

repro = Reproducer(startup.prepare)
case = partial(repro.case, when=releases("deepspeed", since="0.4.3"))
case("a frozen layer")(partial(export, stage=2, frozen=True))
case("nothing frozen", healthy=True)(partial(export, stage=2))
