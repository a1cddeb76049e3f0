"""The grid as a reproducer. It is imported in the stack under test."""

import json
import os

from trainfix.repros.deepspeed import _engine, _start
from trainfix.repros.deepspeed._setup import Setup
from trainfix.repros.kit.reproducer import Reproducer


def prepare():
    _start.prepare()
    import torch
    from deepspeed.accelerator import get_accelerator

    # Stands in for a CPU with fp16 instructions. torch computes the same without them.
    accelerator = get_accelerator()
    if not accelerator.is_fp16_supported():
        dtypes = [*accelerator.supported_dtypes(), torch.float16]
        accelerator.is_fp16_supported = lambda: True
        accelerator.supported_dtypes = lambda: dtypes


repro = Reproducer(prepare)
for row in json.loads(os.environ["GRID_SETUPS"]):
    _engine.add_case(repro, Setup(*row), seconds=float(os.environ["GRID_SECONDS"]))
