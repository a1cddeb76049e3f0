"""Subclasses of Trainer with the methods' signatures of 4.45."""

from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.repros.jobs import language
from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import batch_loss, llama, token_loss
from trainfix.repros.jobs.trainer import add_case, new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(prepare)
case, JOB = partial(add_case, repro), trainer_job(accumulation=4)


def old_loss(self: Any, model: Any, inputs: Any, return_outputs: bool = False) -> Any:
    outputs = model(input_ids=inputs["input_ids"])
    loss = token_loss(outputs.logits, inputs["labels"])
    return (loss, outputs) if return_outputs else loss


def old_step(self: Any, model: Any, inputs: Any) -> Any:
    loss = batch_loss(model, inputs)
    self.accelerator.backward(loss)
    return loss.detach() / self.args.gradient_accumulation_steps


def cached(loss: Any) -> Any:
    """As in sentence-transformers: a leaf, whose hook does the real backward."""
    leaf = loss.detach().requires_grad_()
    leaf.register_hook(lambda gradient: loss.backward(gradient))
    return leaf


def old_cached_loss(self: Any, model: Any, inputs: Any, return_outputs: bool = False) -> Any:
    return cached(batch_loss(model, inputs))


def old_cached_step(self: Any, model: Any, inputs: Any) -> Any:
    loss = cached(batch_loss(model, inputs))
    self.accelerator.backward(loss)
    return loss.detach() / self.args.gradient_accumulation_steps


def old_annealed_loss(self: Any, model: Any, inputs: Any, return_outputs: bool = False) -> Any:
    return annealed(model, inputs)


def annealed(model: Any, batch: Any) -> Any:
    """Its weight is a tensor on the device."""
    return batch["labels"].ge(0).float().mean() * batch_loss(model, batch)


# So that the errors read as those of a user's methods do.
for method in (old_loss, old_cached_loss, old_annealed_loss):
    method.__qualname__ = "Subclass.compute_loss"
old_step.__qualname__ = old_cached_step.__qualname__ = "Subclass.training_step"
case("compute_loss", JOB, methods={"compute_loss": old_loss})
case("training_step", JOB, methods={"training_step": old_step})
case("a cached compute_loss", JOB, methods={"compute_loss": old_cached_loss})
case("a cached training_step", JOB, methods={"training_step": old_cached_step})
case("a weighted compute_loss", JOB, methods={"compute_loss": old_annealed_loss}, loss_of=annealed)
case("the new signature", trainer_job(loss="mean-method"), healthy=True)


@repro.case("evaluate")
def evaluate(rank: Rank) -> None:
    trainer = new_trainer(rank, JOB, methods={"compute_loss": old_loss})
    got = trainer.evaluate(trainer.train_dataset)["eval_loss"]
    want = batch_loss(llama(), language.collate(trainer.train_dataset)).item()
    require(abs(got - want) < 1e-5, f"the loss is {got}, not {want}")
