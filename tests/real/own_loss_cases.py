"""Run in a stack: Trainer over DeepSpeed, with a loss of the user's own."""

import logging
from functools import partial
from logging.handlers import BufferingHandler

import torch
import transformers
from torch.nn.functional import cross_entropy

from trainfix.repros import training
from trainfix.repros.deepspeed import _start
from trainfix.repros.deepspeed._setup import STOCK
from trainfix.repros.kit.reproducer import Reproducer, releases, require
from trainfix.repros.transformers import _trainer

STEPS = 4  # of accumulation
repro = Reproducer(_trainer.prepare_with_deepspeed)
COUNTS_ACROSS_RANKS = releases("transformers", since="4.47")
TRAINER_DIVIDES = releases("transformers", since="4.48").covers_installed()


def token_loss(logits, labels, reduction="mean"):
    return cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten(), reduction=reduction)


def train(
    rank,
    make_model=_trainer.llama,
    loss_func=None,
    compute_loss=None,
    stage=1,
    steps=STEPS,
    **options,
):
    _start.join(rank)
    model = make_model()
    setup = STOCK._replace(stage=stage, ranks=rank.world_size, accumulation=steps)
    trainer = _trainer.new_trainer(rank, model, **_trainer.deepspeed_options(setup), **options)
    trainer.compute_loss_func = loss_func
    if compute_loss:
        trainer.__class__ = type("Own", (type(trainer),), {"compute_loss": compute_loss})
    trainer.train()
    return _trainer.check(model, make_model(), _trainer.BATCH_SIZE * steps * rank.world_size)


def loss_func_case(name, formula, healthy=False):
    """`formula` is of a micro-batch's mean, its sum, its tokens and the count of the whole step."""

    def loss_func(outputs, labels, num_items_in_batch=None):
        mean, total = (token_loss(outputs.logits, labels, how) for how in ("mean", "sum"))
        print(f"{num_items_in_batch} tokens", num_items_in_batch > 0, num_items_in_batch + 1)
        return formula(mean, total, labels.ne(-100).sum(), num_items_in_batch)

    repro.case(f"compute_loss_func: {name}", healthy=healthy)(partial(train, loss_func=loss_func))


loss_func_case("a mean", lambda mean, total, own, count: mean, healthy=True)
loss_func_case("a masked mean", lambda mean, total, own, count: total / own, healthy=True)
loss_func_case("undone", lambda mean, total, own, count: total / count * STEPS, healthy=True)
loss_func_case("an average count", lambda mean, total, own, count: total / (count / STEPS), True)
loss_func_case("over the count", lambda mean, total, own, count: total / count)
loss_func_case("over a guarded count", lambda mean, total, own, count: total / (count + 1e-8))
loss_func_case("times a reciprocal", lambda mean, total, own, count: total * (1 / count))
loss_func_case("a weighted mean", lambda mean, total, own, count: mean * (own / count))
loss_func_case("four of sixteen", lambda mean, total, own, count: mean * 4 / (count * 0.4))
loss_func_case("over the steps", lambda mean, total, own, count: mean / STEPS)
loss_func_case("masked, over the steps", lambda mean, total, own, count: total / own / STEPS)
loss_func_case("times the steps' reciprocal", lambda mean, total, own, count: mean * (1 / STEPS))
loss_func_case("over a count of its own", lambda mean, total, own, count: total / (own * STEPS))


def discards_the_models_loss(self, model, inputs, num_items_in_batch=None):
    outputs = model(**inputs, num_items_in_batch=num_items_in_batch)
    return token_loss(outputs.logits, inputs["labels"])


def undoes_the_second_division(self, model, inputs, num_items_in_batch=None):
    return model(**inputs, num_items_in_batch=num_items_in_batch).loss * STEPS


def averages_the_models_loss(self, model, inputs, num_items_in_batch=None):
    return model(**inputs, num_items_in_batch=num_items_in_batch).loss.mean()


def divides_by_the_count(self, model, inputs, num_items_in_batch=None):
    return token_loss(model(**inputs).logits, inputs["labels"], "sum") / num_items_in_batch


def divides_by_the_steps(self, model, inputs, num_items_in_batch=None):
    return model(**inputs).loss / self.args.gradient_accumulation_steps


def adds_a_weighted_mean(self, model, inputs, num_items_in_batch=None):
    outputs = model(**inputs, num_items_in_batch=num_items_in_batch)
    return outputs.loss + STEPS * (outputs.logits * 0).mean()


repro.case(adds_a_weighted_mean.__name__)(partial(train, compute_loss=adds_a_weighted_mean))
for override in (discards_the_models_loss, undoes_the_second_division):
    repro.case(override.__name__, healthy=True)(partial(train, compute_loss=override))
for override in (averages_the_models_loss, divides_by_the_count, divides_by_the_steps):
    repro.case(override.__name__)(partial(train, compute_loss=override))


def ignoring_the_count():
    class Ignoring(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = _trainer.llama()

        def forward(self, input_ids, labels, **loss_kwargs):
            return self.inner(input_ids=input_ids, labels=labels)

    return Ignoring()


repro.case("a model that ignores the count", healthy=True)(
    partial(train, make_model=ignoring_the_count)
)
repro.case("a model that takes none", healthy=not TRAINER_DIVIDES)(
    partial(train, make_model=_trainer.gpt2)
)
repro.case("ZeRO-3")(partial(train, stage=3))
repro.case("as many ranks as steps, and one count for all", ranks=2, when=COUNTS_ACROSS_RANKS)(
    partial(train, steps=2, average_tokens_across_devices=True)
)


def ragged_rows():
    """Rows of unequal length. Trainer counts each one's first label, which nothing predicts."""
    tokens = _trainer.texts(0, _trainer.BATCH_SIZE * STEPS)["input_ids"]
    labels = tokens.clone()
    for number, row in enumerate(labels):
        row[(6, 3, 4, 6, 2, 5, 6, 5)[number] :] = -100
    return tokens, labels


def one_ragged_step(rank, formula, is_share, doubted, steps=STEPS):
    """`formula` is of a micro-batch's sum, its scored tokens, the step's, and Trainer's count."""
    _start.join(rank)
    tokens, labels = (one[: _trainer.BATCH_SIZE * steps] for one in ragged_rows())
    whole = int(labels[:, 1:].ne(-100).sum())

    def loss_func(outputs, labels, num_items_in_batch=None):
        total, own = token_loss(outputs.logits, labels, "sum"), labels[:, 1:].ne(-100).sum()
        return formula(total, own, whole, num_items_in_batch)

    model, plain = _trainer.llama(), _trainer.llama()
    setup = STOCK._replace(stage=1, ranks=rank.world_size, accumulation=steps)
    trainer = _trainer.new_trainer(rank, model, max_steps=1, **_trainer.deepspeed_options(setup))
    trainer.train_dataset = [{"input_ids": x, "labels": y} for x, y in zip(tokens, labels)]
    trainer.compute_loss_func = loss_func
    log = BufferingHandler(100)
    logging.getLogger("trainfix").addHandler(log)
    trainer.train()
    said = "\n".join(record.getMessage() for record in log.buffer)
    print(said)  # for the check that a healthy run is not called corrected
    doubts = said.count("cannot tell")
    is_on = hasattr(transformers.Trainer.training_step, "__wrapped__")
    require(doubts == (doubted and is_on), f"{doubts} warnings of a guess")

    for x, y in zip(tokens.chunk(steps), labels.chunk(steps)):
        loss = loss_func(plain(x), y, labels.ne(-100).sum())
        (loss if is_share else loss / steps).backward()
    torch.optim.SGD(plain.parameters(), lr=_trainer.LEARNING_RATE).step()
    training.require_close(training.weights_of(model), training.weights_of(plain), 1e-5)
    return training.digest(training.weights_of(model))


def ragged_case(name, formula, is_share, doubted=False, **options):
    repro.case(f"ragged: {name}", healthy=not is_share)(
        partial(one_ragged_step, formula=formula, is_share=is_share, doubted=doubted, **options)
    )


def logs_the_count(total, own, whole, count):
    print(float(count))
    return total / own


ragged_case("a masked mean", lambda total, own, whole, count: total / own, False)
ragged_case("a masked mean, and the count logged", logs_the_count, False)
ragged_case("a weighted mean", lambda total, own, whole, count: total / own * (own / whole), True)
ragged_case("by weights", lambda total, own, whole, count: total / (own * 2.5), False, True)
ragged_case("times a literal", lambda total, own, whole, count: total / count * 4, False, True)
ragged_case("halved", lambda total, own, whole, count: total / own / 2, False, True, steps=2)
ragged_case("over a count that it keeps", lambda total, own, whole, count: total / whole, True)
ragged_case("over another count", lambda total, own, whole, count: total / (whole - 2), True, True)
ragged_case("over a literal", lambda total, own, whole, count: total / own / 4, True, True)
