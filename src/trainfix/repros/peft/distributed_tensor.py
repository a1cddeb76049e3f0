"""Add an adapter, and compare the model with a plain one that holds the same weights."""

from __future__ import annotations

import importlib

from trainfix.repros.kit.reproducer import Reproducer
from trainfix.repros.peft.import_cache import adapter

repro = Reproducer(lambda: importlib.import_module("peft"))
repro.case("differentiate an adapter")(adapter)
