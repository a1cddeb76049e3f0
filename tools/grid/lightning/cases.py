"""The jobs of Lightning's grid."""

from __future__ import annotations

import os
from functools import partial

from tools.grid import choosing
from tools.grid.pairwise import Choices, Row
from trainfix.repros.jobs import lightning
from trainfix.repros.jobs.job import lightning_job
from trainfix.repros.kit import gpus
from trainfix.repros.lightning import _fitting

PACKAGE = os.environ["GRID_PACKAGE"]
HAS_GPUS = gpus.count() >= 2
CHOICES: Choices = {
    "accumulation": (1, 2),
    "short_last_window": (False, True),
    "validation": ("none", "epoch", "mid-epoch"),
    "precision": ("fp32", "fp64", "bf16", *["fp16"] * HAS_GPUS),
    "workers": (0, 2),
    "ranks": (1, 2),
    "order": ("fixed", "sampler", "random"),
    "scheduler": ("none", "step", "epoch", "plateau"),
    "clipping": (False, True),
    "resume": (None, "epoch", "step"),
    **({"optimizer": ("momentum", "fused-sgd", "fused-adamw")} if HAS_GPUS else {}),
}


def is_allowed(row: Row) -> bool:
    """Under mixed precision, Lightning refuses to clip for a fused optimizer."""
    is_fused = str(row.get("optimizer")).startswith("fused")
    return not (is_fused and row.get("clipping") and row.get("precision") in ("bf16", "fp16"))


repro = _fitting.reproducer(PACKAGE)
choosing.add_cases(repro, lightning_job, CHOICES, is_allowed, partial(lightning.check, PACKAGE))
