"""Where the grid of DeepSpeed's other parts runs, and what it lets pass."""

from tools.grid.suite import Exemption, Suite

SUITE = Suite(
    "deepspeed",
    "tools.grid.deepspeed.cases",
    since="0.9",
    exemptions=[
        Exemption("deepspeed-pipe-tuple-checkpoint-crash", "interval=.*tuples=", since="0.18.5"),
    ],
    hidden={"deepspeed-pipe-undivided-loss": "clip="},  # clipping undoes the factor
)
