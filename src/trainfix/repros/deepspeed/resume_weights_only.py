"""Every way that DeepSpeed reads a ZeRO checkpoint back."""

from __future__ import annotations

import runpy
import sys
from functools import partial

from trainfix.repros import training
from trainfix.repros.deepspeed import _resume, _start
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

repro = Reproducer(_start.prepare)
RESUMES_EXACTLY = releases("deepspeed", since="0.6.0")

for stage in (1, 2, 3):
    repro.case(f"resume ZeRO-{stage}", ranks=2, when=RESUMES_EXACTLY)(
        partial(_resume.resume, stage=stage)
    )
repro.case("resume without ZeRO", healthy=True)(partial(_resume.resume, stage=0))
# From 0.16.0 DeepSpeed turns weights_only off, and refuses nothing.
repro.case(
    "a foreign class", when=releases("deepspeed", fixed="0.16.0") & releases("torch", since="2.6")
)(_resume.refuse_strangers)


@repro.case("zero_to_fp32, and its copy in the checkpoint", ranks=2, when=RESUMES_EXACTLY)
def consolidate(rank: Rank) -> None:
    from deepspeed.utils import zero_to_fp32

    trained = _start.full_weights(_resume.save_half_way(rank, 3).module)
    copy = runpy.run_path(str(rank.scratch / "zero_to_fp32.py"), run_name="zero_to_fp32")
    for module in (vars(zero_to_fp32), copy):
        merged = module["get_fp32_state_dict_from_zero_checkpoint"](str(rank.scratch))
        training.require_close(merged, trained, 0)


@repro.case("through a universal checkpoint", when=releases("deepspeed", since="0.14.5"))
def convert_and_resume(rank: Rank) -> None:
    from deepspeed.checkpoint import ds_to_universal

    unbroken = _resume.train(_resume.save_half_way(rank, 3), rank, _resume.SECOND_HALF)
    sys.argv[1:] = [
        "--input_folder=half",
        "--output_folder=universal",
        "--num_extract_workers=1",
        "--num_merge_workers=1",
    ]
    runpy.run_path(ds_to_universal.__file__, run_name="__main__")
    resumed = _resume.finish(rank, 3, "universal", checkpoint={"load_universal": True})
    training.require_close(resumed, unbroken, 1e-6)
