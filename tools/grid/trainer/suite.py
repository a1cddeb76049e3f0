"""Where Trainer's grid runs."""

from __future__ import annotations

from tools.grid.suite import Suite, of_its_day

# From that release of transformers on, the neighbours of its day. accelerate before 0.28 runs
# DeepSpeed only on a GPU.
_NEIGHBOURS = {
    "4.37": ("accelerate==0.34.2", "deepspeed==0.15.4"),
    "4.46": ("accelerate==1.1.1", "deepspeed==0.15.4"),
    "4.50": ("accelerate==1.5.2", "deepspeed==0.16.9"),
    "4.53": ("accelerate==1.9.0", "deepspeed==0.16.9"),
    "4.56": ("accelerate==1.12.0", "deepspeed==0.16.9"),
    "5.0": (),
}

SUITE = Suite(
    "transformers",
    "tools.grid.trainer.cases",
    since="4.37",
    beside=lambda release: of_its_day(_NEIGHBOURS, release),
    # So few rows are often grouped in one order from either state of the generator.
    hidden={"transformers-length-sampler-order": "resume.*by-length"},
)
