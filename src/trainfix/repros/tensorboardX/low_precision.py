"""Scalars, histograms, embeddings and images through tensorboardX."""

from __future__ import annotations

from typing import Any

from trainfix.repros import _tensorboard
from trainfix.repros.kit.reproducer import Reproducer


def library() -> tuple[Any, Any]:
    from tensorboardX import SummaryWriter
    from tensorboardX.proto.event_pb2 import Event

    return SummaryWriter, Event


repro = Reproducer(library)
_tensorboard.add_cases(repro, library)
