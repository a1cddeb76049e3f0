"""Run Trainer with accumulation, and hold it to plain PyTorch on each step's whole batch."""

from __future__ import annotations

import copy
import importlib
from typing import Any, Callable, Sequence

import torch
from torch.nn.functional import cross_entropy

from trainfix.repros import training
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import CannotRun, Rank
from trainfix.repros.transformers._cpu import on_the_cpu
from trainfix.repros.transformers._trainer import (
    IGNORED_LABEL,
    _whole_weights,
    llama,
    stay_in_one_process,
)

LENGTH, LEARNING_RATE = 8, 0.5
EVEN, UNEVEN = [5] * 8, [1, 3, 7, 2, 6, 6, 1, 4]  # the labels of each row
Rows = Sequence[Any]


def prepare() -> None:
    for module in ("trainer", "models.llama.modeling_llama", "models.bert.modeling_bert"):
        importlib.import_module(f"transformers.{module}")


def texts(labelled: Sequence[int]) -> Rows:
    """Each row has labels for that many of its last tokens."""
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(3, 32, (len(labelled), LENGTH), generator=generator)
    labels = tokens.clone()
    for row, count in zip(labels, labelled):
        row[: LENGTH - count] = IGNORED_LABEL
    return [{"input_ids": x, "labels": y} for x, y in zip(tokens, labels)]


def classes(count: int) -> Rows:
    return [{**row, "labels": row["input_ids"][0] % 3} for row in texts([0] * count)]


def bert(head: str = "SequenceClassification", **options: Any) -> Any:
    import transformers

    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    dropouts = dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), 0.0)
    settings = {"num_attention_heads": 2, "num_labels": 3, **sizes, **dropouts, **options}
    return getattr(transformers, f"BertFor{head}")(transformers.BertConfig(**settings))


class TakesNoCount(torch.nn.Module):
    """A model of the user's, whose loss is a mean."""

    def __init__(self) -> None:
        super().__init__()
        self.inner = llama()

    def forward(self, input_ids: Any, labels: Any = None) -> Any:
        return self.inner(input_ids=input_ids, labels=labels)


class DropsTheCount(TakesNoCount):
    """The same, with the keyword arguments that make Trainer give it the count."""

    def forward(self, input_ids: Any, labels: Any = None, **loss_kwargs: Any) -> Any:
        return self.inner(input_ids=input_ids, labels=labels)


def uncounted_llama() -> Any:
    """A stock head whose loss is a mean on every release."""
    model = llama()
    model.accepts_loss_kwargs = False
    return model


def token_loss(logits: Any, labels: Any, **options: Any) -> Any:
    return cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten(), **options)


def causal_loss(model: Any, batch: Any, **options: Any) -> Any:
    return token_loss(model(input_ids=batch["input_ids"]).logits, batch["labels"], **options)


def unshifted_loss(model: Any, batch: Any, **options: Any) -> Any:
    logits = model(input_ids=batch["input_ids"]).logits
    return cross_entropy(logits.flatten(0, -2), batch["labels"].flatten(), **options)


def averaged(loss_of: Callable[[Any, Any], Any] = causal_loss) -> Callable[[Any, Any], Any]:
    """What a mean of the user's own asks for: the average over micro-batches, of one row each."""

    def average(model: Any, batch: Any) -> Any:
        rows = zip(*(part.split(1) for part in batch.values()))
        return torch.stack([loss_of(model, dict(zip(batch, row))) for row in rows]).mean()

    return average


def new_trainer(
    rank: Rank, model: Any, rows: Rows, methods: dict[str, Any] | None = None, **options: Any
) -> Any:
    """One epoch, in order. `methods` are those of a subclass."""
    from transformers import Trainer, TrainingArguments

    def in_order(self: Any, *_: Any) -> Any:
        return torch.utils.data.SequentialSampler(self.train_dataset)

    settings = {
        "per_device_train_batch_size": 1,
        "gradient_accumulation_steps": 4,
        "optim": "sgd",
        "learning_rate": LEARNING_RATE,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0.0,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
        **options,
    }
    if "deepspeed" not in options and options.get("use_cpu", True):
        settings.update(on_the_cpu())
        if rank.world_size == 1:
            stay_in_one_process()
        else:
            join_ranks(rank)
            settings["ddp_backend"] = "gloo"
    arguments = TrainingArguments(str(rank.scratch / "run"), **settings)
    if arguments.world_size != rank.world_size:
        raise CannotRun("this accelerate runs several ranks only with GPUs")
    if arguments.max_steps < 0:
        arguments.max_steps = -(-len(rows) // _rows_a_step(arguments))
    kind = type("Subclass", (Trainer,), {"_get_train_sampler": in_order, **(methods or {})})
    trainer = kind(model, arguments, train_dataset=rows)
    if getattr(model, "accepts_loss_kwargs", None) is False:  # Trainer asks only from 4.48
        trainer.model_accepts_loss_kwargs = False
    return trainer


def _rows_a_step(arguments: Any) -> int:
    batches = arguments.gradient_accumulation_steps * arguments.world_size
    return int(arguments.train_batch_size * batches)


def check(trainer: Any, loss_of: Callable[[Any, Any], Any] = causal_loss, epochs: int = 1) -> str:
    """Train, compare the update, and return a digest of it and of the logged loss."""
    plain, rows = copy.deepcopy(trainer.model), trainer.train_dataset
    start, size = training.weights_of(plain), _rows_a_step(trainer.args)
    logged = trainer.train().training_loss
    optimizer = torch.optim.SGD(plain.parameters(), lr=LEARNING_RATE)
    for first in [*range(0, len(rows), size)] * epochs:
        part = rows[first : first + size]
        batch = {name: torch.stack([row[name] for row in part]) for name in part[0]}
        optimizer.zero_grad()
        loss_of(plain, batch).backward()
        optimizer.step()
    got, want = _whole_weights(trainer.model), training.weights_of(plain)
    training.require_same_update(_as_one(got), _as_one(want), _as_one(start), 1e-4)
    return f"{training.digest(got)} {logged!r}"


def _as_one(weights: training.Weights) -> training.Weights:
    """Some gradients are zero but for rounding, such as that of a key's bias."""
    return {"the model": torch.cat([weight.flatten() for weight in weights.values()])}


def case(
    make_model: Callable[[], Any],
    rows: Rows,
    loss_of: Callable[[Any, Any], Any] = causal_loss,
    loss_func: Any = None,
    **options: Any,
) -> Callable[[Rank], str]:
    def body(rank: Rank) -> str:
        trainer = new_trainer(rank, make_model(), rows, **options)
        if loss_func is not None:
            trainer.compute_loss_func = loss_func
        return check(trainer, loss_of)

    return body
