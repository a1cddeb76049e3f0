"""Import PEFT, and compare a LoRA model with a plain one that holds the same weights."""

from __future__ import annotations

import importlib

from trainfix.repros.kit.reproducer import Reproducer
from trainfix.repros.peft.import_cache import adapter

repro = Reproducer(lambda: importlib.import_module("peft"))  # the import is what is tested
repro.case("import, and differentiate an adapter")(adapter)
