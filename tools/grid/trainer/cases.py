"""Trainer's grid as a reproducer: each step must be plain PyTorch's on that step's rows."""

from __future__ import annotations

import copy
import gc
import importlib
import tempfile
from itertools import chain
from typing import Any, Callable

import torch
from transformers import Trainer, TrainingArguments

from tools.grid import choosing
from tools.grid.trainer import heads, setups
from tools.grid.trainer.setups import EPOCHS, Setup
from trainfix.repros import training
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.transformers._trainer import _whole_weights, stay_in_one_process

RATE, TOLERANCE = 0.1, 1e-4
OWN_MEANS = ("old-method", "mean-method", "mean-func")


def prepare() -> None:
    startup.prepare()
    importlib.import_module("peft")
    for make in heads.MODELS.values():  # the first one of each fills slow caches
        with tempfile.TemporaryDirectory() as folder:
            make().save_pretrained(folder)
    gc.freeze()


def train(setup: Setup, rank: Rank) -> str:
    if setup.zero:
        startup.join(rank)
    elif setup.ranks > 1:
        join_ranks(rank)
    else:
        stay_in_one_process()
    model = heads.model_of(setup)  # now: from here on ZeRO-3 would partition a new one
    got, seen = _train(setup, rank, copy.deepcopy(model))
    want = _train_plainly(setup, copy.deepcopy(model), _steps_of(setup, seen))
    start = training.weights_of(model)
    _require_same(got, want, start, "")
    if setup.resume:
        saved = rank.scratch / "run" / f"checkpoint-{setup.saved_step}"
        again, _ = _train(setup, rank, model, str(saved))
        _require_same(again, got, start, "resumed ")
        return training.digest(got) + training.digest(again)
    return training.digest(got)


def _train(setup: Setup, rank: Rank, model: Any, resume: str | None = None) -> tuple[Any, Any]:
    """The weights, and the numbers of the rows of each micro-batch."""
    seen = []

    def record(module: Any, args: Any, inputs: Any) -> None:
        seen.append([heads.number_of(row) for row in inputs["input_ids"]])

    model.register_forward_pre_hook(record, with_kwargs=True)
    trainer = type("Subclass", (Trainer,), _methods(setup))(
        model,
        _arguments(setup, rank, saves=setup.resume and not resume),
        data_collator=heads.collate,
        train_dataset=heads.rows_of(setup),
        **({"compute_loss_func": _loss_func(setup)} if setup.loss.endswith("func") else {}),
    )
    trainer.train(resume_from_checkpoint=resume)
    trainer.accelerator.wait_for_everyone()
    return _whole_weights(model), seen


def _arguments(setup: Setup, rank: Rank, saves: bool) -> Any:
    options: dict[str, Any] = {"use_cpu": True, "ddp_backend": "gloo" if setup.ranks > 1 else None}
    if setup.zero:
        batch = ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
        buckets = ("reduce_bucket_size", "allgather_bucket_size", "stage3_prefetch_bucket_size")
        config = {
            **dict.fromkeys([*batch, "gradient_clipping"], "auto"),
            "zero_allow_untested_optimizer": True,
            "zero_optimization": {"stage": setup.zero, **dict.fromkeys(buckets, 4096)},
        }
        options = {"deepspeed": config}
    if setup.sampler == "by-length":
        has_flag = "group_by_length" in TrainingArguments.__dataclass_fields__
        by_length = {"train_sampling_strategy": "group_by_length"}
        options.update({"group_by_length": True} if has_flag else by_length)
    return TrainingArguments(
        str(rank.scratch / "run"),
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=setup.batch,
        gradient_accumulation_steps=setup.accumulation,
        gradient_checkpointing=setup.checkpointing,
        label_smoothing_factor=0.1 if setup.loss == "smoothed" else 0.0,
        optim="sgd",
        learning_rate=RATE,
        lr_scheduler_type="linear",
        max_grad_norm=0.0,
        ddp_find_unused_parameters=False,
        remove_unused_columns=False,
        save_strategy="steps" if saves else "no",
        save_steps=setup.saved_step,
        report_to=[],
        disable_tqdm=True,
        **options,
    )


def _methods(setup: Setup) -> dict[str, Callable[..., Any]]:
    def in_order(self: Any, *_: Any) -> Any:
        return torch.utils.data.SequentialSampler(self.train_dataset)

    def old(self: Any, model: Any, inputs: Any, return_outputs: bool = False) -> Any:
        return heads.loss_of(setup, heads.logits_of(model, inputs), inputs["labels"])

    def mean(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        return old(self, model, inputs)

    own: dict[str, Callable[..., Any]] = {"old-method": old, "mean-method": mean}
    return {
        **({"_get_train_sampler": in_order} if setup.sampler == "in-order" else {}),
        **({"compute_loss": own[setup.loss]} if setup.loss in own else {}),
    }


def _loss_func(setup: Setup) -> Callable[..., Any]:
    def mean(outputs: Any, labels: Any, num_items_in_batch: Any = None) -> Any:
        return heads.loss_of(setup, outputs.logits, labels)

    def share(outputs: Any, labels: Any, num_items_in_batch: Any = None) -> Any:
        return heads.loss_of(setup, outputs.logits, labels, "sum") / num_items_in_batch

    return mean if setup.loss == "mean-func" else share


def _steps_of(setup: Setup, seen: list[list[int]]) -> list[list[list[int]]]:
    """The rows of each step, by micro-batch and rank. Only their order is taken from the run."""
    by_rank: list[Any] = [seen] * setup.ranks
    if setup.ranks > 1:
        torch.distributed.all_gather_object(by_rank, seen)
    batches, steps = list(zip(*by_rank)), []
    every_row = list(range(len(heads.rows_of(setup))))
    require(len(batches) == EPOCHS * setup.batches, f"it trained on {len(batches)} batches")
    for first in range(0, len(batches), setup.batches):
        epoch, size = batches[first : first + setup.batches], setup.accumulation
        require(sorted(chain(*chain(*epoch))) == every_row, f"an epoch's rows are {epoch}")
        steps += [[*chain(*epoch[at : at + size])] for at in range(0, len(epoch), size)]
    return steps


def _train_plainly(setup: Setup, model: Any, steps: list[list[list[int]]]) -> training.Weights:
    rows = heads.rows_of(setup)
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    for done, parts in enumerate(steps):
        optimizer.param_groups[0]["lr"] = RATE * (1 - done / len(steps))
        optimizer.zero_grad()
        # A mean of the user's own asks for the average of the micro-batches' losses.
        parts = parts if setup.loss in OWN_MEANS else [[*chain(*parts)]]
        batches = [heads.collate([rows[number] for number in numbers]) for numbers in parts]
        losses = [
            heads.loss_of(setup, heads.logits_of(model, batch), batch["labels"])
            for batch in batches
        ]
        torch.stack(losses).mean().backward()
        optimizer.step()
    return training.weights_of(model)


def _require_same(got: Any, want: Any, start: Any, adjective: str) -> None:
    """As one vector: some gradients are zero but for rounding, such as that of a key's bias."""
    name = f"the {adjective}model"
    flat = [
        {name: torch.cat([weights[key].flatten() for key in start])}
        for weights in (got, want, start)
    ]
    training.require_same_update(flat[0], flat[1], flat[2], TOLERANCE)


repro = Reproducer(prepare)
choosing.add_cases(repro, Setup, setups.CHOICES, setups.allowed, train, setups.COMMON)
