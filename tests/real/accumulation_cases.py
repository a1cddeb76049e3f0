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
from trainfix.repros import training
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Reproducer, releases, require
from trainfix.repros.transformers import _trainer, custom_loss_signature
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

HAS_DEEPSPEED = locate.version("deepspeed") is not None
EVEN, UNEVEN = whole.texts(whole.EVEN), whole.texts(whole.UNEVEN)
ALIKE_BY_RANK = whole.texts([1, 1, 7, 7, 2, 2, 4, 4])
TAKES_A_COUNT = releases("transformers", since="4.46")
STEPS_AT_THE_END = releases("transformers", since="4.47")
COUNTS_ACROSS_RANKS = releases("transformers", since="4.54")
DIVIDES_A_MEAN = releases("transformers", fixed="4.46") | releases("transformers", since="4.48")
OLD_LOSS = {"compute_loss": custom_loss_signature.old_loss}


def prepare():
    if HAS_DEEPSPEED:
        startup.prepare()
    whole.prepare()
    import peft  # noqa: F401
    from transformers import BartForConditionalGeneration, T5ForConditionalGeneration  # noqa: F401


repro = Reproducer(prepare)


def add(name, *args, healthy=False, when=None, ranks=1, **options):
    repro.case(name, healthy=healthy, when=when, ranks=ranks)(whole.case(*args, **options))


def own_loss(model, batch):
    return model(**batch).loss


def t5():
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(dropout_rate=0.0, decoder_start_token_id=0, **sizes)
    return transformers.T5ForConditionalGeneration(config)


def with_lora(make_model, task, target):
    import peft

    config = peft.LoraConfig(task_type=task, r=2, target_modules=[target], init_lora_weights=False)
    return peft.get_peft_model(make_model(), config)


class ReturnsItsShare(whole.TakesNoCount):
    """A mean, weighted by the count."""

    def forward(self, input_ids, labels=None, **loss_kwargs):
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
    return whole.causal_loss(model, inputs) / self.args.gradient_accumulation_steps


def old_masked_mean(self, model, inputs, return_outputs=False):
    return whole.causal_loss(model, inputs, reduction="sum") / inputs["labels"].ge(0).sum()


def loss_over_the_steps(self, model, inputs, num_items_in_batch=None):
    return whole.causal_loss(model, inputs) / self.args.gradient_accumulation_steps


def steps_on(self, *args, **kwargs):
    return transformers.Trainer.training_step(self, *args, **kwargs)


def over_the_steps(model, batch):
    return whole.causal_loss(model, batch) / 4


MASKED, UNSHIFTED, AVERAGE = partial(whole.bert, "MaskedLM"), whole.unshifted_loss, whole.averaged()
SCORES = [{**row, "labels": row["labels"].float()} for row in whole.classes(7)]
SMOOTHED = partial(whole.causal_loss, label_smoothing=0.1)
LORA_CLASSIFIER = partial(with_lora, whole.bert, "SEQ_CLS", "query")
BY_TWOS = {"per_device_train_batch_size": 2}

add("T5", t5, UNEVEN, own_loss)
add("GPT-2 with LoRA", partial(with_lora, _trainer.gpt2, "CAUSAL_LM", "c_attn"), UNEVEN)
add("a classifier with LoRA", LORA_CLASSIFIER, whole.classes(7), whole.unshifted_loss, **BY_TWOS)
add("a regression", partial(whole.bert, num_labels=1), SCORES, own_loss, **BY_TWOS)
add("label smoothing", llama, UNEVEN, SMOOTHED, label_smoothing_factor=0.1)
add("a micro-batch with no label", MASKED, whole.texts([3, 0, 5, 1, 0, 2, 2, 7]), UNSHIFTED)
add("an epoch shorter than a step", MASKED, UNEVEN[:3], UNSHIFTED)
add("a short last window", MASKED, UNEVEN[:7], UNSHIFTED, when=STEPS_AT_THE_END)
add("a subclass that passes on", MASKED, UNEVEN, UNSHIFTED, methods={"compute_loss": passes_on})
add("a step that passes on", MASKED, UNEVEN, UNSHIFTED, methods={"training_step": steps_on})
add(
    "the same on two ranks",
    MASKED,
    ALIKE_BY_RANK,
    UNSHIFTED,
    methods={"training_step": steps_on},
    ranks=2,
)
add("a model of the user's", whole.DropsTheCount, UNEVEN, AVERAGE)
add("the same, in an epoch shorter than a step", whole.DropsTheCount, UNEVEN[:3], AVERAGE)
add("an old compute_loss", llama, UNEVEN, AVERAGE, methods=OLD_LOSS)
add("an old compute_loss, and no count", whole.TakesNoCount, UNEVEN, AVERAGE, methods=OLD_LOSS)
add(
    "an old compute_loss with as many labels as steps",
    llama,
    whole.texts([4] * 8),
    methods={"compute_loss": old_masked_mean},
)
add(
    "an old step",
    llama,
    UNEVEN,
    AVERAGE,
    methods={"training_step": old_step_around_trainers},
    when=TAKES_A_COUNT,
)
for make_model in (llama, whole.TakesNoCount):
    add(
        f"an old compute_loss over the steps: {make_model.__name__}",
        make_model,
        EVEN,
        over_the_steps,  # twice, as on 4.45
        methods={"compute_loss": old_loss_over_the_steps},
    )
add("two ranks", MASKED, ALIKE_BY_RANK, UNSHIFTED, ranks=2)
add("two ranks, uneven", MASKED, UNEVEN, UNSHIFTED, ranks=2, when=COUNTS_ACROSS_RANKS)
add("an old compute_loss on two ranks", llama, EVEN, methods=OLD_LOSS, ranks=2)

add("Llama, even", llama, EVEN, healthy=True)
add("Llama, uneven", llama, UNEVEN, healthy=True, when=TAKES_A_COUNT)
add("Llama on two ranks", llama, EVEN, healthy=True, ranks=2)
add("a model that returns its share", ReturnsItsShare, UNEVEN, healthy=True, when=TAKES_A_COUNT)
add(
    "a loss over the steps",
    llama,
    EVEN,
    methods={"compute_loss": loss_over_the_steps},
    healthy=True,
    when=TAKES_A_COUNT,
)


@repro.case("a stream of rows")
def stream(rank):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(UNEVEN)

    trainer = whole.new_trainer(rank, whole.uncounted_llama(), UNEVEN)
    loader = trainer.accelerator.prepare(torch.utils.data.DataLoader(Stream()))
    trainer.get_train_dataloader = lambda: loader
    return whole.check(trainer)


@repro.case("a resumed run")
def resumed(rank):
    def new_trainer(**options):
        return whole.new_trainer(rank, _trainer.gpt2(0.3), [*UNEVEN, *UNEVEN[::-1]], **options)

    unbroken = new_trainer(save_strategy="steps", save_steps=2)
    unbroken.train()
    again = new_trainer()
    again.train(resume_from_checkpoint=str(rank.scratch / "run" / "checkpoint-2"))
    digests = {training.digest(training.weights_of(trained.model)) for trained in (unbroken, again)}
    require(len(digests) == 1, "the resumed run differs")


@repro.case("dropout and random data", healthy=True)
def random_data(rank):
    def collate(rows):
        batch = transformers.default_data_collator(rows)
        noise = torch.randint(2, batch["input_ids"].shape) + random.randrange(2)
        return {**batch, "input_ids": batch["input_ids"] - noise}

    model = llama()
    model.model.norm.register_forward_hook(lambda *args: torch.dropout(args[-1], 0.3, True))
    trainer = whole.new_trainer(rank, model, EVEN, max_steps=5)
    trainer.data_collator = collate
    trainer.train()
    return training.digest(training.weights_of(model))


@repro.case("a task to each micro-batch", healthy=True, when=DIVIDES_A_MEAN)
def two_tasks(rank):
    class TwoTasks(whole.TakesNoCount):
        def forward(self, input_ids, labels=None):
            logits = self.inner(input_ids=input_ids).logits
            logits = logits[:, -1] if labels.dim() == 1 else logits.flatten(0, 1)
            return {"loss": torch.nn.functional.cross_entropy(logits, labels.flatten())}

    rows = [row for pair in zip(EVEN, whole.classes(4)) for row in pair]
    trainer = whole.new_trainer(rank, TwoTasks(), rows)
    trainer.train()
    return training.digest(training.weights_of(trainer.model))


# Where Trainer divides neither part, both are corrected: see own_loss_cases.py.
@repro.case(
    "a compute_loss that sends a part backward itself",
    healthy=True,
    when=releases("transformers", since="4.48"),
)
def two_backwards(rank):
    def compute_loss(self, model, inputs, num_items_in_batch=None):
        self.accelerator.backward(whole.unshifted_loss(model, inputs))
        return whole.causal_loss(model, inputs)

    trainer = whole.new_trainer(rank, whole.TakesNoCount(), UNEVEN, {"compute_loss": compute_loss})
    trainer.train()
    return training.digest(training.weights_of(trainer.model))


@repro.case("a stream, and a get_batch_samples that copies", healthy=True, when=TAKES_A_COUNT)
def copied_batches(rank):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(EVEN[:6])

    def get_batch_samples(self, *args):
        batches, count = transformers.Trainer.get_batch_samples(self, *args)
        return [{**batch} for batch in batches], count

    trainer = whole.new_trainer(rank, llama(), EVEN, {"get_batch_samples": get_batch_samples})
    loader = trainer.accelerator.prepare(torch.utils.data.DataLoader(Stream()))
    trainer.get_train_dataloader = lambda: loader
    trainer.train()
    return training.digest(training.weights_of(trainer.model))


@repro.case("offloaded activations", healthy=True)
def offloaded(rank):
    kept = {}

    def pack(tensor):
        kept[len(kept)] = [tensor.detach()]
        return len(kept) - 1

    trainer = whole.new_trainer(rank, llama(), EVEN)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda key: kept[key].pop()):
        trainer.train()
    return training.digest(training.weights_of(trainer.model))


@repro.case("data that seldom draws, and dropout", healthy=True)
def seldom_random(rank):
    calls, model = itertools.count(1), llama()

    def collate(rows):
        batch = transformers.default_data_collator(rows)
        noise = torch.randint(2, batch["input_ids"].shape) if next(calls) % 4 == 0 else 0
        return {**batch, "input_ids": batch["input_ids"] - noise}

    model.model.norm.register_forward_hook(lambda *args: torch.dropout(args[-1], 0.3, True))
    trainer = whole.new_trainer(rank, model, EVEN)
    trainer.data_collator = collate
    trainer.train()
    return training.digest(training.weights_of(model))


@repro.case("a model that draws, on uneven rows")
def drawing_model(rank):
    model = whole.uncounted_llama()
    model.model.norm.register_forward_pre_hook(lambda *_: torch.rand(()) > 2 or None)
    return whole.check(whole.new_trainer(rank, model, whole.texts([0, 3, 7, 2, 6, 0, 1, 4])))


@repro.case("no callback sees more batches than a stream has", when=TAKES_A_COUNT)
def no_filler_is_seen(rank):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(EVEN[:6])

    class Listener(transformers.TrainerCallback):
        def on_substep_end(self, *_, **__):
            events.append("substep")

        def on_step_end(self, args, state, *_, **__):
            events.append(state.epoch)

    events, trainer = [], whole.new_trainer(rank, llama(), EVEN, max_steps=2)
    loader = trainer.accelerator.prepare(torch.utils.data.DataLoader(Stream()))
    trainer.get_train_dataloader = lambda: loader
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
        whole.new_trainer(rank, llama(), EVEN).train()
        require(trainfix.status()[patch_id].state == state, str(trainfix.status()[patch_id]))
    said = [line.getMessage() for line in log.buffer if "not active" in line.getMessage()]
    require(len(said) == 1 and patch_id in said[0], f"it said {said}")


@repro.case("a crash fix outlives a switch that is off", when=TAKES_A_COUNT)
def switched_off(rank):
    trainfix.apply(skip=["transformers-mean-of-means", "transformers-accumulation-undivided"])
    return whole.check(whole.new_trainer(rank, llama(), UNEVEN, OLD_LOSS), AVERAGE)


def under_deepspeed(rank, make_model, rows, loss_of=whole.causal_loss, stage=2, **options):
    startup.join(rank)
    job = STOCK._replace(stage=stage, ranks=rank.world_size, accumulation=4)
    config = {**_trainer.deepspeed_options(job)["deepspeed"], "train_micro_batch_size_per_gpu": 1}
    return whole.check(
        whole.new_trainer(rank, make_model(), rows, deepspeed=config, **options), loss_of
    )


if HAS_DEEPSPEED:
    masked = partial(under_deepspeed, make_model=MASKED, loss_of=UNSHIFTED)
    repro.case("ZeRO-3")(partial(masked, rows=UNEVEN, stage=3))
    repro.case("ZeRO-2 on two ranks", ranks=2)(partial(masked, rows=ALIKE_BY_RANK))
    for make_model in (llama, whole.uncounted_llama, whole.TakesNoCount, whole.DropsTheCount):
        uneven = partial(under_deepspeed, make_model=make_model, rows=UNEVEN)
        is_the_users = isinstance(make_model, type)
        repro.case(f"ZeRO-2: {make_model.__name__}")(
            partial(uneven, loss_of=AVERAGE if is_the_users else whole.causal_loss)
        )
        repro.case(f"ZeRO-1, an old compute_loss: {make_model.__name__}")(
            partial(uneven, loss_of=AVERAGE, stage=1, methods=OLD_LOSS)
        )
