"""A small program for each row of the table. The modules of `_examples` declare them."""

from __future__ import annotations

import contextlib
import importlib

from trainfix.patches._changes import Module
from trainfix.patches.transformers.changed_interface import patch
from trainfix.repros.jobs import trainer as job
from trainfix.repros.transformers._examples import (
    arguments,
    generation,
    loading,
    models,
    names,
    tokenizers,
    trainer,
)
from trainfix.repros.transformers._examples.shared import examples

TOPICS = (arguments, trainer, names, loading, models, generation, tokenizers)


def prepare() -> None:
    """Import the rows' modules once, for all the runs."""
    modules = {target.partition(":")[0] for row in patch.rows for target in row.targets}
    modules |= {home for row in patch.rows if isinstance(row, Module) for home in row.to}
    for module in sorted(modules):
        with contextlib.suppress(ModuleNotFoundError):  # it is gone, or has not come yet
            importlib.import_module(module)
    job.prepare()


repro = examples.reproducer(prepare)
