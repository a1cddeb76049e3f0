"""Muon with ZeRO and without."""

from trainfix.repros.deepspeed import _muon
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
_muon.add_case(repro, "without ZeRO", stage=0, depth=2)
_muon.add_case(repro, "ZeRO-2", stage=2, depth=2, healthy=True)
