"""Compare `eval_loss` on two ranks with the mean that plain PyTorch gives."""

from __future__ import annotations

import math
from typing import Any, Callable

import torch
from torch.nn.functional import cross_entropy

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.trainer import new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

LOGITS = torch.randn(8, 3, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(8) % 3
ROWS = [{"logits": logits, "labels": label} for logits, label in zip(LOGITS, LABELS)]
JOB = trainer_job(ranks=2)
MULTIPLIES = releases("transformers", since="4.57")
Loss = Callable[[Any, Any, Any], Any]
repro = Reproducer(prepare)


class Classifier(torch.nn.Module):
    def __init__(self, loss: Loss) -> None:
        super().__init__()
        self.scale, self.loss = torch.nn.Parameter(torch.ones(())), loss

    def forward(self, logits: Any, labels: Any = None, **kwargs: Any) -> Any:
        output = {"logits": logits * self.scale}
        if labels is not None:
            output["loss"] = self.loss(output["logits"], labels, kwargs.get("num_items_in_batch"))
        return output


def mean(logits: Any, labels: Any, count: Any) -> Any:
    return cross_entropy(logits, labels)


def over(read: Callable[[Any], Any]) -> Loss:
    return lambda logits, labels, count: (
        cross_entropy(logits, labels, reduction="sum") / read(count)
    )


def evaluate(
    rank: Rank,
    loss: Loss = mean,
    func: Loss | None = None,
    after: Loss | None = None,
    divisor: int = 1,
) -> float:
    """func: a `compute_loss_func`. after: what a subclass makes of Trainer's loss.

    divisor: what its `prediction_step` divides by.
    """
    from transformers import Trainer

    def compute_loss_func(outputs: Any, labels: Any, num_items_in_batch: Any = None) -> Any:
        return func and func(outputs["logits"], labels, num_items_in_batch)

    def compute_loss(self: Any, model: Any, inputs: Any, **options: Any) -> Any:
        value, outputs = Trainer.compute_loss(self, model, inputs, **options)
        return after and after(value, inputs["labels"], options.get("num_items_in_batch")), outputs

    def prediction_step(self: Any, *args: Any, **options: Any) -> Any:
        value, *rest = Trainer.prediction_step(self, *args, **options)
        return (value / divisor, *rest)

    methods: dict[str, Any] = {"compute_loss": compute_loss} if after else {}
    methods.update({"prediction_step": prediction_step} if divisor > 1 else {})
    own = func and compute_loss_func
    trainer = new_trainer(
        rank, JOB, Classifier(loss), ROWS, methods, own, per_device_eval_batch_size=2
    )
    got, want = float(trainer.evaluate(ROWS)["eval_loss"]), float(cross_entropy(LOGITS, LABELS))
    require(math.isclose(got, want, rel_tol=1e-5), f"eval_loss is {got}, not {want}")
    return got


@repro.case("a mean from the model, from a compute_loss_func and through a subclass", ranks=2)
def means(rank: Rank) -> None:
    evaluate(rank)
    evaluate(rank, func=mean)
    evaluate(rank, after=lambda loss, labels, count: loss + 0)


@repro.case("losses that divide by the count", ranks=2, healthy=True, when=MULTIPLIES)
def shares(rank: Rank) -> list[float]:
    readings: list[Callable[[Any], Any]] = [
        lambda count: count.to("cpu").clamp(min=1),
        lambda count: torch.as_tensor(count, dtype=torch.float32),
        lambda count: count.tolist(),
        torch.tensor,
        int,
    ]
    return [evaluate(rank, func=over(float)), *(evaluate(rank, over(read)) for read in readings)]


@repro.case("a subclass that makes up for it", ranks=2, healthy=True, when=MULTIPLIES)
def made_up_for(rank: Rank) -> list[float]:
    return [
        evaluate(rank, after=lambda loss, labels, count: loss / rank.world_size),
        evaluate(rank, after=lambda loss, labels, count: loss * len(labels) / count),
        evaluate(rank, divisor=rank.world_size),
    ]
