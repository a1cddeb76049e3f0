"""Run in a stack: Trainer's accumulation on harder models, losses and loops."""

import random
from functools import partial

import torch
import transformers

from trainfix.core import locate
from trainfix.repros import training
from trainfix.repros.deepspeed import _start
from trainfix.repros.deepspeed._setup import STOCK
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
        _start.prepare()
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


SCORES = [{**row, "labels": row["labels"].float()} for row in whole.classes(7)]
SMOOTHED = partial(whole.causal_loss, label_smoothing=0.1)
LORA_CLASSIFIER = partial(with_lora, whole.bert, "SEQ_CLS", "query")
BY_TWOS = {"per_device_train_batch_size": 2}

add("T5", t5, UNEVEN, own_loss)
add("GPT-2 with LoRA", partial(with_lora, _trainer.gpt2, "CAUSAL_LM", "c_attn"), UNEVEN)
add("a classifier with LoRA", LORA_CLASSIFIER, whole.classes(7), whole.unshifted_loss, **BY_TWOS)
add("a regression", partial(whole.bert, num_labels=1), SCORES, own_loss, **BY_TWOS)
add("label smoothing", llama, UNEVEN, SMOOTHED, label_smoothing_factor=0.1)
add("a micro-batch with no label", whole.DropsTheCount, whole.texts([3, 0, 5, 1, 0, 2, 2, 7]))
add("an epoch shorter than a step", whole.DropsTheCount, UNEVEN[:3])
add("a short last window", whole.DropsTheCount, UNEVEN[:7], when=STEPS_AT_THE_END)
add("a subclass that passes on", whole.DropsTheCount, UNEVEN, methods={"compute_loss": passes_on})
add("an old compute_loss", llama, UNEVEN, methods=OLD_LOSS)
add("an old compute_loss, and no count", whole.TakesNoCount, UNEVEN, methods=OLD_LOSS)
add(
    "an old compute_loss with as many labels as steps",
    llama,
    whole.texts([4] * 8),
    methods={"compute_loss": old_masked_mean},
)
add("an old step", llama, UNEVEN, methods={"training_step": old_step_around_trainers})
for make_model in (llama, whole.TakesNoCount):
    add(
        f"an old compute_loss over the steps: {make_model.__name__}",
        make_model,
        EVEN,
        methods={"compute_loss": old_loss_over_the_steps},
        when=TAKES_A_COUNT,
    )
add("two ranks", whole.DropsTheCount, ALIKE_BY_RANK, ranks=2)
add("two ranks, uneven", whole.DropsTheCount, UNEVEN, ranks=2, when=COUNTS_ACROSS_RANKS)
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

    trainer = whole.new_trainer(rank, whole.DropsTheCount(), UNEVEN)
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
    digests = {training.digest(training.weights_of(one.model)) for one in (unbroken, again)}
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


@repro.case("a compute_loss that sends a part backward itself", healthy=True, when=TAKES_A_COUNT)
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


@repro.case("an old compute_loss over a literal", when=TAKES_A_COUNT)
def refused(rank):
    def compute_loss(self, model, inputs, return_outputs=False):
        return whole.causal_loss(model, inputs) / 4

    try:
        whole.new_trainer(rank, llama(), EVEN, {"compute_loss": compute_loss}).train()
    except Exception as error:
        require("cannot tell" in str(error), str(error))
    else:
        require(False, "it guessed")


def under_deepspeed(rank, make_model, rows, stage=2, **options):
    _start.join(rank)
    setup = STOCK._replace(stage=stage, ranks=rank.world_size, accumulation=4)
    config = {**_trainer.deepspeed_options(setup)["deepspeed"], "train_micro_batch_size_per_gpu": 1}
    return whole.check(whole.new_trainer(rank, make_model(), rows, deepspeed=config, **options))


if HAS_DEEPSPEED:
    repro.case("ZeRO-3")(
        partial(under_deepspeed, make_model=whole.DropsTheCount, rows=UNEVEN, stage=3)
    )
    repro.case("ZeRO-2 on two ranks", ranks=2)(
        partial(under_deepspeed, make_model=whole.DropsTheCount, rows=ALIKE_BY_RANK)
    )
    for make_model in (llama, whole.TakesNoCount, whole.DropsTheCount):
        repro.case(f"ZeRO-2: {make_model.__name__}")(
            partial(under_deepspeed, make_model=make_model, rows=UNEVEN)
        )
        repro.case(f"ZeRO-1, an old compute_loss: {make_model.__name__}")(
            partial(under_deepspeed, make_model=make_model, rows=UNEVEN, stage=1, methods=OLD_LOSS)
        )
