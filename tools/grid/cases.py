"""The grid as a reproducer. It is imported in the stack under test."""

import json
import os

from trainfix.repros.deepspeed import _engine, _start
from trainfix.repros.deepspeed._setup import Setup
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(_start.prepare)
for row in json.loads(os.environ["GRID_SETUPS"]):
    _engine.add_case(repro, Setup(*row), seconds=float(os.environ["GRID_SECONDS"]))
