"""End a run on its best checkpoint, which takes several files as that of a large model does."""

from __future__ import annotations

from functools import partial

from trainfix.repros import saves, training
from trainfix.repros.jobs import language
from trainfix.repros.jobs.trainer import new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer

repro = Reproducer(prepare)


def end_on_the_best(rank: Rank, max_shard_size: str) -> str:
    model = language.llama()
    trainer = new_trainer(rank, model=model, save_steps=1, save_safetensors=True)
    model.save_pretrained = partial(model.save_pretrained, max_shard_size=max_shard_size)
    trainer.train()
    best = rank.scratch / "run/checkpoint-1"
    trainer.state.best_model_checkpoint = str(best)
    trainer._load_best_model()
    got = training.weights_of(model)
    saved = saves.tensors_in(best)
    training.require_close(got, {name: saved[name] for name in got}, 0)
    return training.digest(got)


repro.case("several files")(partial(end_on_the_best, max_shard_size="4KB"))
repro.case("one file", healthy=True)(partial(end_on_the_best, max_shard_size="1GB"))
