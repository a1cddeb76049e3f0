"""The states of the random generators that a model shares with the loading of data."""

from __future__ import annotations

import pickle
import random


def states() -> tuple[object, ...]:
    import numpy
    import torch

    in_numpy = pickle.dumps(numpy.random.get_state())
    return random.getstate(), in_numpy, torch.get_rng_state().numpy().tobytes()
