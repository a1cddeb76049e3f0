"""Before 4.38 Trainer shuffles with torch's sampler. Resume, and compare with the unbroken run."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.transformers._cpu import on_the_cpu
from trainfix.repros.transformers._recording import Recorder, prepare
from trainfix.repros.transformers._trainer import stay_in_one_process

ROWS = [{"row": float(row)} for row in range(8)]  # four steps an epoch
repro = Reproducer(prepare)


def rows_seen(
    rank: Rank, step: int | None = None, sampler: Any = None, **options: Any
) -> list[float]:
    """Of three epochs, from that step on. Each step is saved."""
    from transformers import Trainer, TrainingArguments

    if rank.world_size == 1:
        stay_in_one_process()
    elif not torch.distributed.is_initialized():
        join_ranks(rank)
    arguments = TrainingArguments(
        str(rank.scratch / "run"),
        per_device_train_batch_size=2 // rank.world_size,
        ddp_backend="gloo" if rank.world_size > 1 else None,
        num_train_epochs=3,
        save_steps=1,
        report_to=[],
        disable_tqdm=True,
        **on_the_cpu(),
        **options,
    )
    methods = {} if sampler is None else {"_get_train_sampler": lambda *_: sampler()}
    if rank.world_size > 1:  # on the CPU Trainer cannot load it, and the rows do not depend on it
        methods["_load_optimizer_and_scheduler"] = lambda *_: None
    model = Recorder()
    trainer = type("Subclass", (Trainer,), methods)(model, arguments, train_dataset=ROWS)
    trainer.train(None if step is None else str(rank.scratch / "run" / f"checkpoint-{step}"))
    trainer.accelerator.wait_for_everyone()
    return model.seen


def resume(rank: Rank, *steps: int, **options: Any) -> list[float]:
    """Each resume reads a checkpoint that the one before has written."""
    unbroken = rows_seen(rank, **options)
    for step in steps:
        got, want = rows_seen(rank, step, **options), unbroken[step * 2 // rank.world_size :]
        require(got == want, f"after step {step} the rows are {got}, not {want}")
    return unbroken


@repro.case("inside each epoch, and between them")
def shuffled(rank: Rank) -> None:
    resume(rank, 1, 4, 6, 7, 9)


@repro.case("with data workers")
def workers(rank: Rank) -> None:
    resume(rank, 6, dataloader_num_workers=1)


@repro.case("a sampler with a generator of its own")
def own_generator(rank: Rank) -> None:
    def sampler() -> Any:
        generator = torch.Generator().manual_seed(1)
        return torch.utils.data.RandomSampler(ROWS, generator=generator)

    resume(rank, 4, 6, 8, sampler=sampler)


@repro.case("two ranks", ranks=2)
def two_ranks(rank: Rank) -> None:
    resume(rank, 4, 6)
