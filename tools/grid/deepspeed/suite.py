"""Where the grid of DeepSpeed's other parts runs, and what it lets pass."""

from tools.grid.suite import Exemption, Suite

SUITE = Suite(
    "deepspeed",
    "tools.grid.deepspeed.cases",
    since="0.9",
    exemptions=[
        Exemption("deepspeed-pipe-tuple-checkpoint-crash", "interval=.*tuples="),
        Exemption("deepspeed-zero-to-fp32-zero1-refused", "export: stage=1"),
    ],
    # Clipping undoes their factors.
    hidden={"deepspeed-pipe-undivided-loss": "clip=", "deepspeed-moe-expert-scale": "clip="},
)
