"""Resume with the checkpoint engines that `checkpoint.writer` selects."""

from __future__ import annotations

from functools import partial

from trainfix.repros import training
from trainfix.repros.deepspeed import _resume, _start
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

repro = Reproducer(_start.prepare)
WRITER = {"type": "python", "data_parallel": "machine"}
FAST, DECOUPLED = {"writer": WRITER}, {"writer": {**WRITER, "decoupled": True}}
HAS_WRITERS = releases("deepspeed", since="0.17.1")
DECOUPLED_STARTS = releases("deepspeed", since="0.17.1", fixed="0.17.2") | releases(
    "deepspeed", since="0.18.4"
)

for stage in (2, 3):
    repro.case(f"resume ZeRO-{stage}", ranks=2, when=HAS_WRITERS)(
        partial(_resume.resume, stage=stage, checkpoint=FAST)
    )
repro.case("a foreign class", when=HAS_WRITERS & releases("torch", since="2.6"))(
    partial(_resume.refuse_strangers, checkpoint=FAST)
)
repro.case("the default writer", healthy=True)(partial(_resume.resume, stage=2))


@repro.case("resume with the decoupled engine", when=DECOUPLED_STARTS)
def resume_decoupled(rank: Rank) -> None:
    unbroken = _resume.train(_resume.save_half_way(rank, 1), rank, _resume.SECOND_HALF)
    training.require_close(_resume.finish(rank, 1, checkpoint=DECOUPLED), unbroken, 0)
