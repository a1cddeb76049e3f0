"""Where the sweep of model classes runs, and what it lets pass."""

from __future__ import annotations

from tools.grid.suite import Suite
from tools.grid.trainer.suite import SUITE as TRAINER

SUITE = Suite(
    "transformers",
    "tools.grid.heads.cases",
    since="4.46",
    beside=TRAINER.beside,
    # Each takes about 15 minutes.
    usual=("5.27.1",),
    may_leave_out=True,
)
