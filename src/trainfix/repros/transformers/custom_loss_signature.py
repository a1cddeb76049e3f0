"""Subclasses of Trainer with the methods' signatures of 4.45."""

from __future__ import annotations

from typing import Any

from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)
ROWS = whole.texts(whole.EVEN)


def old_loss(self: Any, model: Any, inputs: Any, return_outputs: bool = False) -> Any:
    outputs = model(input_ids=inputs["input_ids"])
    loss = whole.token_loss(outputs.logits, inputs["labels"])
    return (loss, outputs) if return_outputs else loss


def old_step(self: Any, model: Any, inputs: Any) -> Any:
    loss = whole.causal_loss(model, inputs)
    self.accelerator.backward(loss)
    return loss.detach() / self.args.gradient_accumulation_steps


def cached(loss: Any) -> Any:
    """As in sentence-transformers: a leaf, whose hook does the real backward."""
    leaf = loss.detach().requires_grad_()
    leaf.register_hook(lambda gradient: loss.backward(gradient))
    return leaf


def old_cached_loss(self: Any, model: Any, inputs: Any, return_outputs: bool = False) -> Any:
    return cached(whole.causal_loss(model, inputs))


def old_cached_step(self: Any, model: Any, inputs: Any) -> Any:
    loss = cached(whole.causal_loss(model, inputs))
    self.accelerator.backward(loss)
    return loss.detach() / self.args.gradient_accumulation_steps


def new_loss(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
    return whole.causal_loss(model, inputs)


# So that the errors read as those of a user's methods do.
old_loss.__qualname__ = old_cached_loss.__qualname__ = "Subclass.compute_loss"
old_step.__qualname__ = old_cached_step.__qualname__ = "Subclass.training_step"
repro.case("compute_loss")(whole.case(llama, ROWS, methods={"compute_loss": old_loss}))
repro.case("training_step")(whole.case(llama, ROWS, methods={"training_step": old_step}))
repro.case("a cached compute_loss")(
    whole.case(llama, ROWS, methods={"compute_loss": old_cached_loss})
)
repro.case("a cached training_step")(
    whole.case(llama, ROWS, methods={"training_step": old_cached_step})
)
repro.case("the new signature", healthy=True)(
    whole.case(llama, ROWS, methods={"compute_loss": new_loss}, gradient_accumulation_steps=1)
)


@repro.case("evaluate")
def evaluate(rank: Rank) -> None:
    trainer = whole.new_trainer(rank, llama(), ROWS, {"compute_loss": old_loss})
    got = trainer.evaluate(ROWS)["eval_loss"]
    want = whole.causal_loss(llama(), trainer.data_collator(ROWS)).item()
    require(abs(got - want) < 1e-5, f"the loss is {got}, not {want}")
