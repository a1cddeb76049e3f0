"""Where Trainer's grid runs, and what it lets pass."""

from __future__ import annotations

from tools.grid.suite import Exemption, Suite, of_its_day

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
    exemptions=[
        Exemption("transformers-resume-shuffled", "sampler=random.*resume=True", fixed="4.38"),
        Exemption("transformers-deepspeed-peft-resume", "lora=.*zero=.*resume=", fixed="4.38"),
        Exemption("transformers-deepspeed-unprepared", "zero=", since="5.1", fixed="5.2"),
    ],
    beside=lambda release: (*of_its_day(_NEIGHBOURS, release), "cpu_ranks"),
)
