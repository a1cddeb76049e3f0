"""A Hugging Face model whose weights ZeRO-3 has partitioned, for the reproducers that save one."""

from __future__ import annotations

from typing import Any, ContextManager

import torch

from trainfix.patches._overrides import override_attributes
from trainfix.patches._saving import meeting
from trainfix.repros import saves
from trainfix.repros.jobs import language
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Rank


def prepare() -> None:
    startup.prepare()
    saves.prepare_peft()


def partition(rank: Rank, model: Any, **zero: Any) -> Any:
    """Return the engine."""
    startup.join(rank)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {
            "stage": 3,
            "reduce_bucket_size": 4096,
            "stage3_param_persistence_threshold": 0,
            **zero,
        },
    }
    return startup.initialize(model, config, optimizer=torch.optim.SGD(trained, lr=0.1))


def step(engine: Any) -> None:
    ids = language.tokens().to(engine.device)
    engine.backward(engine(input_ids=ids, labels=ids).loss)
    engine.step()


def expecting_nobody() -> ContextManager[None]:
    """Shorten rank 0's wait, for a call that no other rank makes."""
    return override_attributes(meeting, PATIENCE_ALONE=0.2)
