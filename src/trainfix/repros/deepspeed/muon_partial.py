"""Muon on two ranks, with a matrix that is split between them."""

from trainfix.repros.deepspeed import _muon
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
_muon.add_case(repro, "ZeRO-1", stage=1, depth=1)
_muon.add_case(repro, "ZeRO-2", stage=2, depth=3)
_muon.add_case(repro, "no matrix is split", stage=2, depth=2, healthy=True)
