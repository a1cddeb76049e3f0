"""Broadcast optimizers through a real BytePS server and scheduler."""

from trainfix.repros import _broadcast
from trainfix.repros.byteps._launcher import Cluster, prepare, start
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(prepare, Cluster())
_broadcast.add_cases(repro, start)
