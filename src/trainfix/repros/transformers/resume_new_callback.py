"""Resume from a checkpoint with no callback's state, as before 4.41, and save the next one."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import Any

from trainfix.repros.jobs.trainer import STATEFUL, checkpoint, new_trainer, prepare, trained
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(prepare)


def state_file(rank: Rank, step: int) -> Path:
    return Path(str(checkpoint(rank, step)), "trainer_state.json")


def resume(rank: Rank, is_older: bool) -> Any:
    unbroken = trained(new_trainer(rank, STATEFUL, save_steps=1))
    state, want = (json.loads(state_file(rank, step).read_bytes()) for step in (1, 2))
    if is_older:
        del state["stateful_callbacks"]
    state_file(rank, 1).write_text(json.dumps(state), encoding="utf-8")
    state_file(rank, 2).unlink()
    resumed = trained(new_trainer(rank, STATEFUL, save_steps=1), checkpoint(rank, 1))
    require(resumed == unbroken, "the resumed run differs")
    got = json.loads(state_file(rank, 2).read_bytes())["stateful_callbacks"]
    require(got == want["stateful_callbacks"], f"the callbacks were saved as {got}")
    return [resumed, got]


repro.case("an older checkpoint")(partial(resume, is_older=True))
repro.case("its own checkpoint", healthy=True)(partial(resume, is_older=False))
