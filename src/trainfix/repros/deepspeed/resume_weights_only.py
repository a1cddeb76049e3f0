"""Every way that DeepSpeed reads a ZeRO checkpoint back."""

from __future__ import annotations

import runpy
import sys

from trainfix.repros import training
from trainfix.repros.deepspeed import _resume
from trainfix.repros.deepspeed._resume import STATEFUL
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

repro = Reproducer(startup.prepare)
RESUMES_EXACTLY = releases("deepspeed", since="0.6.0")
ZERO3 = STATEFUL._replace(stage=3)

for stage in (1, 2, 3):
    job = STATEFUL._replace(stage=stage, ranks=2)
    _resume.add_case(repro, f"resume ZeRO-{stage}", job, when=RESUMES_EXACTLY)
_resume.add_case(repro, "resume without ZeRO", STATEFUL._replace(stage=0), healthy=True)
# From 0.16.0 DeepSpeed turns weights_only off, and refuses nothing.
repro.case(
    "a foreign class", when=releases("deepspeed", fixed="0.16.0") & releases("torch", since="2.6")
)(_resume.refuse_strangers)


@repro.case("zero_to_fp32, and its copy in the checkpoint", ranks=2, when=RESUMES_EXACTLY)
def consolidate(rank: Rank) -> None:
    from deepspeed.utils import zero_to_fp32

    trained = startup.full_weights(_resume.save_half_way(rank, ZERO3._replace(ranks=2)).module)
    copy = runpy.run_path(str(rank.scratch / "zero_to_fp32.py"), run_name="zero_to_fp32")
    for module in (vars(zero_to_fp32), copy):
        merged = module["get_fp32_state_dict_from_zero_checkpoint"](str(rank.scratch))
        training.require_close(merged, trained, 0)


@repro.case("through a universal checkpoint", when=releases("deepspeed", since="0.14.5"))
def convert_and_resume(rank: Rank) -> None:
    from deepspeed.checkpoint import ds_to_universal

    unbroken = _resume.finish_unbroken(rank, ZERO3)
    sys.argv[1:] = [
        "--input_folder=half",
        "--output_folder=universal",
        "--num_extract_workers=1",
        "--num_merge_workers=1",
    ]
    runpy.run_path(ds_to_universal.__file__, run_name="__main__")
    resumed = _resume.finish_resumed(rank, ZERO3._replace(universal=True), "universal")
    training.require_close(resumed, unbroken, 1e-6)
