"""ZeRO-3 with contiguous gradients, on a model that fills more than one bucket."""

from trainfix.repros.deepspeed import _start
from trainfix.repros.deepspeed._engine import add_named
from trainfix.repros.deepspeed._setup import Setup
from trainfix.repros.kit.reproducer import Reproducer, releases

IN_FLOAT32 = releases("deepspeed", since="0.4.0")

repro = Reproducer(_start.prepare)
add_named(repro, "two buckets", Setup(stage=3), when=IN_FLOAT32)
add_named(repro, "four, accumulated", Setup(stage=3, bucket=64, accumulation=2), when=IN_FLOAT32)
add_named(repro, "one bucket", Setup(stage=3, bucket=1000), healthy=True, when=IN_FLOAT32)
