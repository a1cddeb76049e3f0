"""Resume from a checkpoint whose state has the fields of later releases."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import Any

from trainfix.repros.jobs.trainer import STATEFUL, checkpoint, new_trainer, prepare, trained
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

LATER: dict[str, Any] = {
    "best_global_step": None,
    "stateful_callbacks": {},
    "num_input_tokens_seen": 0,
}
repro = Reproducer(prepare)


def resume(rank: Rank, added: dict[str, Any]) -> str:
    unbroken = trained(new_trainer(rank, STATEFUL, save_steps=1))
    file = Path(str(checkpoint(rank, 1)), "trainer_state.json")
    file.write_text(json.dumps({**added, **json.loads(file.read_bytes())}), encoding="utf-8")
    resumed = trained(new_trainer(rank, STATEFUL), checkpoint(rank, 1))
    require(resumed == unbroken, "the resumed run differs")
    return resumed


repro.case("later fields")(partial(resume, added=LATER))
repro.case("its own fields", healthy=True)(partial(resume, added={}))
