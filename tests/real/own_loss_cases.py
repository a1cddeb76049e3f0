"""Run in a stack: Trainer over DeepSpeed, with a loss of the user's own."""

from functools import partial

import torch
from torch.nn.functional import cross_entropy

from trainfix.repros.deepspeed import _start
from trainfix.repros.kit.reproducer import Reproducer, releases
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
    trainer = _trainer.new_trainer(
        rank, model, **_trainer.deepspeed_options(stage, steps), **options
    )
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
loss_func_case("over the steps", lambda mean, total, own, count: mean / STEPS)
loss_func_case("masked, over the steps", lambda mean, total, own, count: total / own / STEPS)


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
