"""Is each class's loss scaled once? Trainer's step must be that on the mean of its own losses."""

from __future__ import annotations

import copy
import functools
import gc
from typing import Any

import torch
from transformers.models.auto import modeling_auto

from tools.grid import choosing
from tools.grid.heads import tiny
from trainfix.repros import training
from trainfix.repros.jobs import language
from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.trainer import new_trainer
from trainfix.repros.kit.reproducer import CannotRun, Rank, Reproducer, require

KINDS = (
    *("CAUSAL_LM", "MASKED_LM", "SEQ_TO_SEQ_CAUSAL_LM"),
    *("SEQUENCE_CLASSIFICATION", "TOKEN_CLASSIFICATION", "QUESTION_ANSWERING"),
)
TOLERANCE = 1e-3


def prepare() -> None:
    _step_plainly(tiny.model_of("LlamaForCausalLM"), tiny.rows_of("LlamaForCausalLM"))
    gc.freeze()


def train(name: str, rank: Rank) -> str:
    rows = tiny.rows_of(name)
    try:
        model = tiny.model_of(name)
        want, again = (_step_plainly(copy.deepcopy(model), rows) for _ in range(2))
    except Exception as error:
        raise CannotRun(f"plain PyTorch cannot train a tiny one: {error!r}") from error
    start = _flat(model)
    if not torch.equal(want, again) or torch.equal(want, start):
        raise CannotRun("its step is random, or empty")
    job = trainer_job(accumulation=len(rows))
    new_trainer(rank, job, model, rows, learning_rate=1.0, remove_unused_columns=False).train()
    got, size = _flat(model), (want - start).norm()
    ratio = (got - start).norm() / size
    require((got - want).norm() < TOLERANCE * size, f"the update is {ratio:.3f} times as large")
    return training.digest({name: got})


def _step_plainly(model: Any, rows: list[dict[str, torch.Tensor]]) -> torch.Tensor:
    step = torch.optim.SGD(model.parameters(), lr=1.0).step
    batches = [language.collate([row]) for row in rows]
    training.train_plainly(model.train(), step, [batches], lambda batch: model(**batch).loss)
    return _flat(model)


def _flat(model: Any) -> torch.Tensor:
    return torch.cat([parameter.detach().cpu().flatten() for parameter in model.parameters()])


def _classes() -> list[str]:
    tables = (getattr(modeling_auto, f"MODEL_FOR_{kind}_MAPPING_NAMES") for kind in KINDS)
    return sorted({name for table in tables for name in table.values()})


repro = Reproducer(prepare)
for name in choosing.wanted(_classes()):
    repro.case(name)(functools.partial(train, name))
