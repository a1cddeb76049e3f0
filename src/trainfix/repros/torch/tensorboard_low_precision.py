"""Scalars, histograms, embeddings and images through torch.utils.tensorboard."""

from __future__ import annotations

from typing import Any

from trainfix.core import locate
from trainfix.repros import _tensorboard
from trainfix.repros.kit.reproducer import CannotRun, Reproducer


def library() -> tuple[Any, Any]:
    if locate.version("tensorboard") is None:
        raise CannotRun("tensorboard is not installed")
    from tensorboard.compat.proto.event_pb2 import Event
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter, Event


repro = Reproducer(library)
_tensorboard.add_cases(repro, library)
