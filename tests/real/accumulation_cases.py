"""Run in a stack: Trainer's accumulation on harder models, losses and loops."""

import inspect
import itertools
import logging
import random
from functools import partial
from logging.handlers import BufferingHandler

import torch
import transformers

import trainfix
from trainfix.core import locate
from trainfix.repros.jobs import language, trainer_deepspeed
from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import batch_loss, llama, texts
from trainfix.repros.jobs.trainer import check, new_trainer, prepare, resume, train, trained
from trainfix.repros.jobs.trainer_deepspeed import zero_job
from trainfix.repros.kit.reproducer import Reproducer, releases, require
from trainfix.repros.transformers._models import DropsTheCount, TakesNoCount, uncounted_llama
from trainfix.repros.transformers.stream_last_window import as_a_stream

HAS_DEEPSPEED = locate.version("deepspeed") is not None
EVEN, UNEVEN = texts([5] * 8), texts([1, 3, 7, 2, 6, 6, 1, 4])
ALIKE_BY_RANK = texts([1, 1, 7, 7, 2, 2, 4, 4])
TAKES_A_COUNT = releases("transformers", since="4.46")
STEPS_AT_THE_END = releases("transformers", since="4.47")
COUNTS_ACROSS_RANKS = releases("transformers", since="4.54")
DIVIDES_A_MEAN = releases("transformers", fixed="4.46") | releases("transformers", since="4.48")
job = partial(trainer_job, accumulation=4, rows="uneven")
masked = partial(job, model="masked")


def prepare_every_model():
    (trainer_deepspeed.prepare if HAS_DEEPSPEED else prepare)()
    language.model_of(job(model="t5", lora=True))


repro = Reproducer(prepare_every_model)
add = partial(trainer_deepspeed.add_case, repro)


def own_loss(model, batch):
    return model(**batch).loss


class ReturnsItsShare(TakesNoCount):
    """A mean, weighted by the count."""

    def forward(self, input_ids, labels=None, attention_mask=None, **loss_kwargs):
        outputs = super().forward(input_ids, labels)
        if "num_items_in_batch" in loss_kwargs:
            outputs["loss"] = outputs.loss * (
                labels.ge(0).sum() / loss_kwargs["num_items_in_batch"]
            )
        return outputs


def passes_on(self, model, inputs, *args, **kwargs):
    return transformers.Trainer.compute_loss(self, model, inputs, *args, **kwargs)


def old_step_around_trainers(self, model, inputs):
    return transformers.Trainer.training_step(self, model, inputs)


def old_loss_over_the_steps(self, model, inputs, return_outputs=False):
    return batch_loss(model, inputs) / self.args.gradient_accumulation_steps


def old_masked_mean(self, model, inputs, return_outputs=False):
    return batch_loss(model, inputs, reduction="sum") / inputs["labels"].ge(0).sum()


def loss_over_the_steps(self, model, inputs, num_items_in_batch=None):
    return batch_loss(model, inputs) / self.args.gradient_accumulation_steps


def steps_on(self, *args, **kwargs):
    return transformers.Trainer.training_step(self, *args, **kwargs)


def over_the_steps(model, batch):
    return batch_loss(model, batch) / 4


CLASSES = language.rows_of(trainer_job(model="classifier"), 7)
SCORES = [{**row, "labels": row["labels"].float()} for row in CLASSES]
REGRESSION = partial(language.bert, num_labels=1)
SOME_EMPTY = texts([3, 0, 5, 1, 0, 2, 2, 7])
STEPS_ON = {"training_step": steps_on}

add("T5", job(model="t5"), dataset=UNEVEN, loss_of=own_loss)
add("GPT-2 with LoRA", job(model="gpt2", lora=True))
add("a classifier with LoRA", job(model="classifier", lora=True, batch=2), dataset=CLASSES)
add("a regression", job(batch=2), REGRESSION, dataset=SCORES, loss_of=own_loss)
add("label smoothing", job(loss="smoothed"))
add("a micro-batch with no label", masked(), dataset=SOME_EMPTY)
add("an epoch shorter than a step", masked(), dataset=UNEVEN[:3])
add("a short last window", masked(), dataset=UNEVEN[:7], when=STEPS_AT_THE_END)
add("a subclass that passes on", masked(), methods={"compute_loss": passes_on})
add("a step that passes on", masked(), methods=STEPS_ON)
add("the same on two ranks", masked(ranks=2), dataset=ALIKE_BY_RANK, methods=STEPS_ON)
add("a model of the user's", job(), DropsTheCount, averaged=True)
add("the same, in a shorter epoch", job(), DropsTheCount, dataset=UNEVEN[:3], averaged=True)
add("an old compute_loss", job(loss="old-method"))
add("an old compute_loss, and no count", job(loss="old-method"), TakesNoCount)
add(
    "an old compute_loss with as many labels as steps",
    job(),
    dataset=texts([4] * 8),
    methods={"compute_loss": old_masked_mean},
)
OLD_STEP = {"training_step": old_step_around_trainers}
add("an old step", job(), methods=OLD_STEP, averaged=True, when=TAKES_A_COUNT)
for make_model in (llama, TakesNoCount):
    add(
        f"an old compute_loss over the steps: {make_model.__name__}",
        job(rows="even"),
        make_model,
        loss_of=over_the_steps,  # twice, as on 4.45
        methods={"compute_loss": old_loss_over_the_steps},
    )
add("two ranks", masked(ranks=2), dataset=ALIKE_BY_RANK)
add("two ranks, uneven", masked(ranks=2), when=COUNTS_ACROSS_RANKS)
add("an old compute_loss on two ranks", job(ranks=2, rows="even", loss="old-method"))

add("Llama, even", job(rows="even"), healthy=True)
add("Llama on two ranks", job(rows="even", ranks=2), healthy=True)
counted = partial(add, healthy=True, when=TAKES_A_COUNT)
counted("Llama, uneven", job())
counted("a model that returns its share", job(), ReturnsItsShare)
counted("a loss over the steps", job(rows="even"), methods={"compute_loss": loss_over_the_steps})

if HAS_DEEPSPEED:
    alone = zero_job(loss="smoothed", accumulation=3, short_last_window=True)
    add("ZeRO-2: a smoothed loss alone in its window", alone, when=STEPS_AT_THE_END)
    add("ZeRO-3", masked(deepspeed=True, stage=3))
    add("ZeRO-2 on two ranks", masked(deepspeed=True, stage=2, ranks=2), dataset=ALIKE_BY_RANK)
    for make_model in (llama, uncounted_llama, TakesNoCount, DropsTheCount):
        name, is_the_users = make_model.__name__, isinstance(make_model, type)
        add(f"ZeRO-2: {name}", job(deepspeed=True, stage=2), make_model, averaged=is_the_users)
        old = job(deepspeed=True, stage=1, loss="old-method")
        add(f"ZeRO-1, an old compute_loss: {name}", old, make_model)


def accumulating(rank, model=None, dataset=EVEN, methods=None, **options):
    return new_trainer(rank, job(), model, dataset, methods, **options)


@repro.case("a stream of rows")
def stream(rank):
    return check(as_a_stream(accumulating(rank, uncounted_llama(), UNEVEN), UNEVEN))


repro.case("a resumed run")(partial(resume, job=job(), dataset=[*UNEVEN, *UNEVEN[::-1]]))


def with_random_data(rank, is_due, **options):
    def collate(rows):
        batch = transformers.default_data_collator(rows)
        noise = torch.randint(2, batch["input_ids"].shape) + random.randrange(2) if is_due() else 0
        return {**batch, "input_ids": batch["input_ids"] - noise}

    trainer = accumulating(rank, **options)
    trainer.model.model.norm.register_forward_hook(lambda *args: torch.dropout(args[-1], 0.3, True))
    trainer.data_collator = collate
    return trained(trainer)


@repro.case("dropout and random data", healthy=True)
def random_data(rank):
    return with_random_data(rank, lambda: True, max_steps=5)


@repro.case("a task to each micro-batch", healthy=True, when=DIVIDES_A_MEAN)
def two_tasks(rank):
    class TwoTasks(TakesNoCount):
        def forward(self, input_ids, labels=None):
            logits = self.inner(input_ids=input_ids).logits
            logits = logits[:, -1] if labels.dim() == 1 else logits.flatten(0, 1)
            return {"loss": torch.nn.functional.cross_entropy(logits, labels.flatten())}

    rows = [row for pair in zip(EVEN, CLASSES[:4]) for row in pair]
    return trained(accumulating(rank, TwoTasks(), rows))


# Where Trainer divides neither part, both are corrected: see own_loss_cases.py.
@repro.case(
    "a compute_loss that sends a part backward itself",
    healthy=True,
    when=releases("transformers", since="4.48"),
)
def two_backwards(rank):
    def compute_loss(self, model, inputs, num_items_in_batch=None):
        self.accelerator.backward(batch_loss(model, inputs, shifts=False))
        return batch_loss(model, inputs)

    return trained(accumulating(rank, TakesNoCount(), UNEVEN, {"compute_loss": compute_loss}))


@repro.case("a stream, and a get_batch_samples that copies", healthy=True, when=TAKES_A_COUNT)
def copied_batches(rank):
    def get_batch_samples(self, *args):
        batches, count = transformers.Trainer.get_batch_samples(self, *args)
        return [{**batch} for batch in batches], count

    trainer = accumulating(rank, methods={"get_batch_samples": get_batch_samples})
    return trained(as_a_stream(trainer, EVEN[:6]))


@repro.case("offloaded activations", healthy=True)
def offloaded(rank):
    kept = {}

    def pack(tensor):
        kept[len(kept)] = [tensor.detach()]
        return len(kept) - 1

    trainer = accumulating(rank)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda key: kept[key].pop()):
        return trained(trainer)


@repro.case("data that seldom draws, and dropout", healthy=True)
def seldom_random(rank):
    calls = itertools.count(1)
    return with_random_data(rank, lambda: next(calls) % 4 == 0)


@repro.case("a model that draws, on uneven rows")
def drawing_model(rank):
    model = uncounted_llama()
    model.model.norm.register_forward_pre_hook(lambda *_: torch.rand(()) > 2 or None)
    return check(accumulating(rank, model, texts([0, 3, 7, 2, 6, 0, 1, 4])))


@repro.case("no callback sees more batches than a stream has", when=TAKES_A_COUNT)
def no_filler_is_seen(rank):
    class Listener(transformers.TrainerCallback):
        def on_substep_end(self, *_, **__):
            events.append("substep")

        def on_step_end(self, args, state, *_, **__):
            events.append(state.epoch)

    events, trainer = [], as_a_stream(accumulating(rank, max_steps=2), EVEN[:6])
    trainer.add_callback(Listener())
    trainer.train()
    require(events == [*["substep"] * 3, 4 / 8, "substep", 6 / 8], f"the callback saw {events}")


@repro.case("a loop that was replaced is reported")
def replaced_loop(rank):
    patch_id, log = "transformers-mean-of-means", BufferingHandler(100)
    logging.getLogger("trainfix").addHandler(log)
    ours = transformers.Trainer._inner_training_loop
    for loop, state in ((inspect.unwrap(ours), "failed"), (ours, "applied")):
        transformers.Trainer._inner_training_loop = loop
        accumulating(rank).train()
        require(trainfix.status()[patch_id].state == state, str(trainfix.status()[patch_id]))
    said = [line.getMessage() for line in log.buffer if "not active" in line.getMessage()]
    require(len(said) == 1 and patch_id in said[0], f"it said {said}")


@repro.case("a crash fix outlives a switch that is off", when=TAKES_A_COUNT)
def switched_off(rank):
    trainfix.apply(skip=["transformers-mean-of-means", "transformers-accumulation-undivided"])
    return train(rank, job(loss="old-method"))
