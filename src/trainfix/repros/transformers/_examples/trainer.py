"""`Trainer`, its subclasses and its callbacks."""

from __future__ import annotations

import random
from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs import language
from trainfix.repros.jobs.trainer import USUAL, arguments, checkpoint, new_trainer
from trainfix.repros.kit.reproducer import Rank
from trainfix.repros.transformers._examples.shared import add, attribute, examples, script, since


def built(rank: Rank, kind: str = "Trainer", **given: Any) -> Any:
    import transformers

    args = arguments(rank, kind=transformers.Seq2SeqTrainingArguments)
    build = partial(getattr(transformers, kind), language.llama(), args, **given)
    return script(rank, "built = build()", build=build).built  # as a caller outside trainfix


@examples.of("Trainer(processing_class=)", "Trainer.processing_class", gives=[([4, 0], "<p>")] * 2)
def processing_class(rank: Rank) -> Any:
    def padded(trainer: Any) -> Any:
        batch = trainer.data_collator([{"input_ids": [2, 3]}, {"input_ids": [4]}])
        return batch["input_ids"][1].tolist(), trainer.processing_class.pad_token

    kinds = ("Trainer", "Seq2SeqTrainer")
    return [padded(built(rank, kind, processing_class=language.tokenizer())) for kind in kinds]


def left_out(name: str) -> None:
    def program(rank: Rank) -> Any:
        return type(built(rank, "Trainer", **{name: None}).create_optimizer()).__name__

    add(name, [f"Trainer({name}=)"], program, gives="SGD")


for unset in ("compute_loss_func", "optimizer_cls_and_kwargs", "tb_writer"):
    left_out(unset)


@examples.of("Trainer(prediction_loss_only=)", gives=None)
def only_the_loss(rank: Rank) -> Any:
    return built(rank, prediction_loss_only=True).predict(language.texts([2])).predictions


@examples.of("Trainer.train(model_path=)", gives=[3])
def resume_by_the_old_name(rank: Rank) -> Any:
    from transformers import TrainerState

    first = new_trainer(rank)
    first.save_model(checkpoint(rank, 2))
    state = TrainerState(global_step=2, epoch=1.0)
    state.train_batch_size = first.args.train_batch_size
    state.save_to_json(f"{checkpoint(rank, 2)}/trainer_state.json")
    steps, trainer = [], new_trainer(rank, max_steps=3)
    trainer.model.register_forward_hook(lambda *_: steps.append(trainer.state.global_step + 1))
    trainer.train(model_path=checkpoint(rank, 2))
    return sorted(set(steps))


@examples.of("Trainer.log(start_time=)", gives=0.5)
def log_with_the_time(rank: Rank) -> Any:
    trainer = built(rank)
    trainer.log({"score": 0.5}, None)
    return trainer.state.log_history[-1]["score"]


def switch(name: str) -> None:
    add(
        name,
        [f"Trainer.{name}"],
        lambda rank: bool(attribute(rank, built(rank), name)),
        gives=False,
    )


for gone in ("use_amp", "use_cuda_amp", "do_grad_scaling", "sharded_ddp", "use_apex"):
    switch(gone)


@examples.of("Trainer.use_apex", gives=False, is_refused=True)
def copied_step_under_accumulation(rank: Rank) -> Any:
    methods = {"training_step": lambda self, model, inputs: self.use_apex}
    return new_trainer(rank, USUAL._replace(accumulation=2), methods=methods).training_step(
        None, None
    )


@examples.of("Trainer.is_world_master", "Trainer.is_local_master", gives=(True, True))
def main_process(rank: Rank) -> Any:
    trainer = built(rank)
    return trainer.is_world_master(), trainer.is_local_master()


@examples.of("Trainer._pad_across_processes", gives=[[1, 2]])
def pad(rank: Rank) -> Any:
    return built(rank)._pad_across_processes(torch.tensor([[1, 2]])).tolist()


@examples.of("Trainer._nested_gather", gives=[1, 2])
def gather(rank: Rank) -> Any:
    return built(rank)._nested_gather(torch.tensor([1, 2])).tolist()


@examples.of("Trainer._rotate_checkpoints", "Trainer._sorted_checkpoints", gives=["1", "10"])
def rotate(rank: Rank) -> Any:
    trainer, folder = new_trainer(rank, save_total_limit=2), rank.scratch / "saved"
    for step in (1, 2, 10):
        (folder / f"checkpoint-{step}").mkdir(parents=True, exist_ok=True)
    trainer.state.best_model_checkpoint = str(folder / "checkpoint-1")
    trainer._rotate_checkpoints(use_mtime=False, output_dir=str(folder))
    return [path.rpartition("-")[2] for path in trainer._sorted_checkpoints(str(folder))]


@examples.of("seed_worker(worker_id)", gives=random.Random(7).random())
def worker_seed(rank: Rank) -> Any:
    from transformers.trainer_utils import seed_worker

    torch.manual_seed(7)
    seed_worker(3)
    return random.random()


@examples.of("def TrainerCallback.on_...(tokenizer)", gives=["<p>"])
def callback(rank: Rank) -> Any:
    from transformers import TrainerCallback

    seen = []

    class Old(TrainerCallback):
        def on_log(self, args: Any, state: Any, control: Any, tokenizer: Any, **_: Any) -> None:
            seen.append(tokenizer.pad_token)

    name = "processing_class" if since("4.46").covers_installed() else "tokenizer"
    built(rank, callbacks=[Old], **{name: language.tokenizer()}).log({})
    return seen
