"""Where ZeRO's grid runs, and what it lets pass."""

from tools.grid.suite import Exemption, Suite

SUITE = Suite(
    "deepspeed",
    "tools.grid.zero.cases",
    since="0.4",
    exemptions=[Exemption("deepspeed-rank-unused-guard", "stage=[23] .*swapped-by-rank")],
)
