"""Resume with the checkpoint engines that `checkpoint.writer` selects."""

from __future__ import annotations

from functools import partial

from trainfix.repros import training
from trainfix.repros.deepspeed import _resume
from trainfix.repros.deepspeed._resume import STATEFUL
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

repro = Reproducer(startup.prepare)
FAST = STATEFUL._replace(writer="fast")
HAS_WRITERS = releases("deepspeed", since="0.17.1")
DECOUPLED_STARTS = releases("deepspeed", since="0.17.1", fixed="0.17.2") | releases(
    "deepspeed", since="0.18.4"
)

for stage in (2, 3):
    job = FAST._replace(stage=stage, ranks=2)
    _resume.add_case(repro, f"resume ZeRO-{stage}", job, when=HAS_WRITERS)
repro.case("a foreign class", when=HAS_WRITERS & releases("torch", since="2.6"))(
    partial(_resume.refuse_strangers, job=FAST)
)
_resume.add_case(repro, "the default writer", STATEFUL, healthy=True)


@repro.case("resume with the decoupled engine", when=DECOUPLED_STARTS)
def resume_decoupled(rank: Rank) -> None:
    job = STATEFUL._replace(stage=1)
    unbroken = _resume.finish_unbroken(rank, job)
    resumed = _resume.finish_resumed(rank, job._replace(writer="decoupled"))
    training.require_close(resumed, unbroken, 0)
