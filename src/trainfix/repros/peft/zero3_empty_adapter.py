"""Save an adapter under ZeRO-3 in the ways that scripts do, and load it again."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import torch

from trainfix.repros import saves, zero3_saves
from trainfix.repros.jobs import trainer, trainer_deepspeed
from trainfix.repros.jobs.trainer import weights_of
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(zero3_saves.prepare)


def trained(rank: Rank, **lora: Any) -> tuple[Any, Any]:
    model = saves.adapted(**lora)
    engine = zero3_saves.partition(rank, model)
    zero3_saves.step(engine)
    return model, engine


def every_rank(rank: Rank, names_the_main: bool = False, **lora: Any) -> None:
    model, engine = trained(rank, **lora)
    options = {"is_main_process": rank.number == 0} if names_the_main else {}
    for _ in range(2):
        model.save_pretrained(str(rank.scratch), **options)
        torch.distributed.barrier()
        saves.require_adapter(rank.scratch, weights_of(model))
        zero3_saves.step(engine)


repro.case("every rank", ranks=2)(every_rank)
repro.case("every rank, with a head and a main process", ranks=2)(
    partial(every_rank, names_the_main=True, modules_to_save=["lm_head"])
)


def gather_one_by_one(model: Any) -> None:
    for weight in model.parameters():
        with importlib.import_module("deepspeed").zero.GatheredParameters([weight]):
            pass


@repro.case("rank 0 alone, after the script's own gather", ranks=2)
def after_a_gather(rank: Rank) -> None:
    model, _ = trained(rank)
    want = weights_of(model)
    gather_one_by_one(model)
    if rank.number == 0:
        with zero3_saves.expecting_nobody():
            model.save_pretrained(str(rank.scratch))
        saves.require_adapter(rank.scratch, want)
    torch.distributed.barrier()


@repro.case("rank 0 alone, an update after that gather", ranks=2)
def alone(rank: Rank) -> None:
    model, engine = trained(rank)
    gather_one_by_one(model)
    zero3_saves.step(engine)
    if rank.number == 0:
        with zero3_saves.expecting_nobody():
            saves.require_stopped(partial(model.save_pretrained, str(rank.scratch)), "every rank")
        require(not saves.tensors_in(rank.scratch), "it wrote a file all the same")
    torch.distributed.barrier()
    zero3_saves.step(engine)


@repro.case("Trainer, with no gather on save")
def under_trainer(rank: Rank) -> None:
    job = trainer_deepspeed.zero_job(stage=3)
    model = saves.adapted(task_type="CAUSAL_LM")
    run = trainer.new_trainer(rank, job, model, **trainer_deepspeed.join(rank, job))
    run.train()
    run.save_model(str(rank.scratch / "saved"))
    want = weights_of(model)
    del run.args.hf_deepspeed_config  # else the model to load into would be partitioned
    importlib.import_module("transformers.integrations.deepspeed").unset_hf_deepspeed_config()
    saves.require_adapter(rank.scratch / "saved", want)


@repro.case("a state that only rank 0 has", ranks=2, healthy=True)
def healthy(rank: Rank) -> str:
    """As accelerate's guide has it."""
    model, engine = trained(rank)
    state = engine._zero3_consolidated_16bit_state_dict()
    if rank.number:  # PEFT before 0.7 writes on every rank, so let rank 0 be the last
        model.save_pretrained(str(rank.scratch), is_main_process=False, state_dict=state)
    torch.distributed.barrier()
    if rank.number == 0:
        model.save_pretrained(str(rank.scratch), state_dict=state)
    torch.distributed.barrier()
    return saves.require_adapter(rank.scratch, weights_of(model))
