"""MiCS with two replicas, and with one."""

from functools import partial

from trainfix.repros.deepspeed._mics import train
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer, releases

repro = Reproducer(startup.prepare)
case = partial(repro.case, when=releases("deepspeed", since="0.14.1"))
case("two replicas", ranks=2)(train)
case("two replicas of two shards", ranks=4)(partial(train, shards=2))
case("one replica", ranks=2, healthy=True)(partial(train, shards=2))
