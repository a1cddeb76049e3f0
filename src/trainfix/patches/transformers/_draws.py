"""Tell which of the process's random generators were drawn on."""

from __future__ import annotations

import pickle
import random
from typing import Any


def states() -> dict[str, Any]:
    import numpy
    import torch

    return {
        "python": random.getstate(),
        "numpy": pickle.dumps(numpy.random.get_state()),
        "torch": torch.get_rng_state().numpy().tobytes(),
    }


def since(before: dict[str, Any], but_for_seeds: bool = False) -> set[str]:
    """but_for_seeds: an epoch begins by drawing one for the workers, and maybe one to shuffle."""
    import torch

    now = states()
    drawn = {name for name in now if now[name] != before[name]}
    if but_for_seeds:
        replay = torch.Generator()
        replay.set_state(torch.ByteTensor(list(before["torch"])))
        for _ in range(2):
            torch.empty((), dtype=torch.int64, device="cpu").random_(generator=replay)
            if replay.get_state().numpy().tobytes() == now["torch"]:
                drawn.discard("torch")
    return drawn
