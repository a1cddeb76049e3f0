"""Run in a stack: Trainer on losses, models and subclasses that a user wrote.

OWN_LOSS_ON names the hardware. A case in doubt only returns its digest: nothing may change there.
"""

import copy
import functools
import os
from functools import partial

import torch
import transformers
from torch.nn.functional import cross_entropy

from trainfix.repros import training
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Reproducer, releases, require
from trainfix.repros.transformers import _trainer
from trainfix.repros.transformers import _whole_batch as whole

ON = os.environ.get("OWN_LOSS_ON", "cpu")  # or deepspeed, gpu, device_map, data_parallel
STEPS, ROWS_A_BATCH = 3, 2  # a division by 3 cannot be undone bit for bit
ROWS = whole.texts([1, 3, 7, 2, 6, 6, 1, 4, 2, 5, 7, 7])
MEAN, SHARE, DOUBT = "mean", "share", "in doubt"
IS_DIVIDED_AGAIN = (
    ON == "deepspeed" and releases("transformers", fixed="4.49").covers_installed()
) or releases("transformers", since="5.2", fixed="5.5.4").covers_installed()
Trainer = transformers.Trainer


def prepare():
    if ON == "deepspeed":
        startup.prepare()
    whole.prepare()


repro = Reproducer(prepare)


def new_trainer(rank, model, methods, clip):
    options = {"gradient_accumulation_steps": STEPS, "max_grad_norm": clip}
    options["max_steps"] = len(ROWS) // (ROWS_A_BATCH * STEPS * rank.world_size)
    options["per_device_train_batch_size"] = 1 if ON == "data_parallel" else ROWS_A_BATCH
    if ON == "deepspeed":
        startup.join(rank)
        job = STOCK._replace(stage=1, ranks=rank.world_size, accumulation=STEPS)
        options["deepspeed"] = _trainer.deepspeed_options(job)["deepspeed"]
        options["deepspeed"]["gradient_clipping"] = clip
    elif ON != "cpu":
        _trainer.stay_in_one_process()
        options["use_cpu"] = False
    if ON == "device_map":
        import accelerate

        inner = "inner." if hasattr(model, "inner") else ""
        accelerate.dispatch_model(model, {f"{inner}model": 0, f"{inner}lm_head": 1})
    return whole.new_trainer(rank, model, ROWS, methods, **options)


def train(rank, fate, loss_of, make_model=_trainer.llama, methods=None, clip=0.0, **attributes):
    """`loss_of(model, batch, count)` is what the script means, for one micro-batch."""
    plain = make_model()
    trainer = new_trainer(rank, copy.deepcopy(plain), methods, clip)
    vars(trainer).update(attributes)
    logged = trainer.train().training_loss
    got = _trainer._whole_weights(trainer.model)
    if fate == DOUBT:
        return training.digest(got)
    start, losses = training.weights_of(plain), []
    optimizer = torch.optim.SGD(plain.parameters(), lr=whole.LEARNING_RATE)
    size = STEPS * rank.world_size
    batches = list(torch.utils.data.DataLoader(ROWS, ROWS_A_BATCH))
    for first in range(0, len(batches), size):
        step = batches[first : first + size]
        count = sum(batch["labels"].ge(0).sum() for batch in step)
        loss = sum(loss_of(plain, batch, count) for batch in step) / (size if fate == MEAN else 1)
        optimizer.zero_grad()
        loss.backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(plain.parameters(), clip)
        optimizer.step()
        losses.append(loss.item())
    weights = (got, training.weights_of(plain), start)
    training.require_same_update(*map(whole._as_one, weights), 1e-4)
    due = sum(losses) / len(losses)
    # Trainer's figure is one rank's, and of one backward. Under DataParallel it is not weighed.
    # Where the backend divides a mean, the gradients are right and the figure is left as it is.
    is_plain = rank.world_size == 1 and "training_step" not in (methods or {})
    if is_plain and ON != "data_parallel" and not IS_DIVIDED_AGAIN:
        require(abs(logged - due) < 1e-4 * due, f"it logged a loss of {logged}, not {due}")
    return training.digest(got)


def add(name, fate, loss_of=None, ranks=1, **options):
    if ranks == 1 or ON == "cpu":
        body = partial(train, fate=fate, loss_of=loss_of, **options)
        repro.case(f"{fate}: {name}", ranks=ranks)(body)


class Parts:
    """What a user makes a loss of."""

    def __init__(self, logits, labels, count, trainer=None):
        self.logits, self.count, self.trainer = logits, count, trainer
        self.labels = labels.to(logits.device)
        if torch.is_tensor(count):
            self.count = count.flatten()[0].to(logits.device)
        self.each = whole.token_loss(logits, self.labels, reduction="none")
        self.mean, self.total = (
            whole.token_loss(logits, self.labels, reduction=how) for how in ("mean", "sum")
        )
        self.own = self.labels.ge(0).sum()

    @property
    def steps(self):
        return STEPS if self.trainer is None else self.trainer.args.gradient_accumulation_steps

    @property
    def rows(self):
        return cross_entropy(self.logits[:, 0], self.labels[:, -1])


def meaning(formula):
    def loss_of(model, batch, count):
        return formula(Parts(model(input_ids=batch["input_ids"]).logits, batch["labels"], count))

    return loss_of


def method_for(formula):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        logits = model(input_ids=inputs["input_ids"]).logits
        return formula(Parts(logits, inputs["labels"], num_items_in_batch, self))

    return {"compute_loss": compute_loss}


def model_for(formula):
    class Own(whole.TakesNoCount):
        def forward(self, input_ids, labels=None, **loss_kwargs):
            outputs = self.inner(input_ids=input_ids)
            if labels is None:
                return outputs
            logits = outputs.logits
            return {"loss": formula(Parts(logits, labels, loss_kwargs.get("num_items_in_batch")))}

    return Own


def logs_the_count(p):
    print(f"{p.count} tokens", p.count > 0, p.count + 1, p.mean.detach() * p.count, int(p.count))
    return p.mean


def weighted(losses, weights):
    return (losses * weights).sum() / weights.sum().clamp(min=1)


def by_task(first, second):
    return lambda p: (first if int(p.own) % 2 else second)(p)


MEANS = {
    "a mean": lambda p: p.mean,
    "a masked mean": lambda p: p.total / p.own,
    "a guarded mean": lambda p: p.each.sum() / (p.own + 1e-8),
    "a mask of its own": lambda p: weighted(p.each, p.labels[:, 1:].flatten() % 2),
    "weights of its own": lambda p: weighted(p.each, p.labels[:, 1:].flatten().abs() / 50),
    "a mean over rows": lambda p: p.each.view(len(p.labels), -1).sum(1).mean(),
    "classes with weights": lambda p: whole.token_loss(
        p.logits, p.labels, weight=torch.linspace(1, 3, 32).to(p.logits.device)
    ),
    "classes with weights, smoothed": lambda p: whole.token_loss(
        p.logits, p.labels, weight=torch.linspace(1, 3, 32).to(p.logits.device), label_smoothing=0.1
    ),
    "a guard against NaN": lambda p: p.mean.nan_to_num(),
    "two terms": lambda p: p.mean + 0.5 * p.rows,
    "a penalty that is a sum": lambda p: p.mean + 0.01 * p.logits.square().sum(),
    "a weight on the device": lambda p: p.mean * (1 + p.labels.ge(0).float().mean()),
    "no reduction of torch's": lambda p: p.each.logsumexp(0),
    "two tasks": by_task(lambda p: p.mean, lambda p: p.total / p.own),
    "a count that is only logged": logs_the_count,
}
SHARES = {
    "over the count": lambda p: p.total / p.count,
    "over a guarded count": lambda p: p.total / (p.count + 1e-8),
    "over a float of the count": lambda p: p.total / float(p.count),
    "times a reciprocal": lambda p: p.total * (1 / p.count),
    "a weighted mean": lambda p: p.mean * (p.own / p.count),
    "a weighted mean of fewer items": lambda p: (
        weighted(p.each, p.labels[:, 1:].flatten().clamp(min=0) % 2 + 1e-3) * (p.own / p.count)
    ),
    "each item over the count": lambda p: (p.each / p.count).sum(),
    "two heads, stacked": lambda p: torch.stack([p.total / p.count, p.total / p.count]).mean(),
    "with an extra": lambda p: p.total / p.count + 0.1 * p.rows,
}
DOUBTS = {
    "over a constant": lambda p: p.mean / STEPS,
    "masked, over a constant": lambda p: p.total / p.own / STEPS,
    "each item over a constant": lambda p: (p.each / STEPS).mean(),
    "over a count of its own": lambda p: p.total / (p.own * STEPS),
    "over a constant, and guarded": lambda p: (p.mean / STEPS).nan_to_num().clamp(max=50),
    "over a constant, beside a mean": lambda p: p.mean / STEPS + p.rows,
    "a constant inside a weight": lambda p: 0.7 / STEPS * p.mean,
    "times a share that it keeps": lambda p: p.mean * (p.own / 40),
    "times a count that it keeps": lambda p: p.total * (1 / 40) + p.rows,
    "a plain sum": lambda p: p.total,
    "a float of the count inside": lambda p: (p.each + 1 / float(p.count)).mean(),
    "a task of each kind": by_task(lambda p: p.mean, lambda p: p.total / p.count),
}
if ON == "deepspeed":  # there the first micro-batch sets the first step's factor
    del DOUBTS["a task of each kind"]
for fate, formulas in ((MEAN, MEANS), (SHARE, SHARES), (DOUBT, DOUBTS)):
    for name, formula in formulas.items():
        add(name, fate, meaning(formula), methods=method_for(formula))
for name, fate, formula in (
    ("a masked mean", MEAN, MEANS["a masked mean"]),
    ("over the count", SHARE, SHARES["over the count"]),
    ("over a constant", DOUBT, DOUBTS["over a constant"]),
):
    loss_of = meaning(formula)
    if (fate, ON) == (MEAN, "data_parallel"):  # each replica takes its own mean
        loss_of = partial(
            lambda own, *args: whole.averaged(partial(own, count=None))(*args[:2]), loss_of
        )
    add(f"in the model, {name}", fate, loss_of, make_model=model_for(formula))

PLAIN, SUMMED = meaning(MEANS["a mean"]), meaning(SHARES["over the count"])
for name, fate, formula in (
    ("over the steps", SHARE, lambda p: p.mean / p.steps),
    ("the steps in a weight", DOUBT, lambda p: 0.7 / p.steps * p.mean),
    ("undone", DOUBT if IS_DIVIDED_AGAIN else SHARE, lambda p: p.total / p.count * STEPS),
    (
        "an average count",
        DOUBT if IS_DIVIDED_AGAIN else SHARE,
        lambda p: p.total / (p.count / STEPS),
    ),
):
    add(name, fate, meaning(formula), methods=method_for(formula))
add(
    "two tasks, clipped",
    MEAN,
    meaning(MEANS["two tasks"]),
    methods=method_for(MEANS["two tasks"]),
    clip=0.1,
)
add(
    "declared",
    MEAN,
    meaning(lambda p: p.mean / 3),
    methods=method_for(lambda p: p.mean / 3),
    loss_is_scaled_for_ga=False,
)
add(
    "declared",
    SHARE,
    meaning(lambda p: p.mean / 3),
    methods=method_for(lambda p: p.mean / 3),
    loss_is_scaled_for_ga=True,
)
add(
    "a compute_loss_func",
    MEAN,
    PLAIN,
    compute_loss_func=lambda outputs, labels, **_: Parts(outputs.logits, labels, None).mean,
)
add(
    "a compute_loss_func",
    SHARE,
    SUMMED,
    compute_loss_func=lambda outputs, labels, num_items_in_batch: SHARES["over the count"](
        Parts(outputs.logits, labels, num_items_in_batch)
    ),
)
add("Llama", SHARE, SUMMED)
add("a stock head that takes no count", SHARE, SUMMED, make_model=whole.uncounted_llama)
add(
    "a stock head that drops the count",
    SHARE,
    lambda model, batch, count: whole.unshifted_loss(model, batch, reduction="sum") / count,
    make_model=partial(whole.bert, "MaskedLM"),
) if ON != "device_map" else None
add("on two ranks", MEAN, PLAIN, methods=method_for(MEANS["a mean"]), ranks=2)
add(
    "another kind on each rank",
    DOUBT,
    methods=method_for(lambda p: p.mean / (STEPS if p.trainer.args.process_index else 1)),
    ranks=2,
)
add(
    "over the ranks",
    DOUBT,
    methods={"compute_loss": lambda *args, **kwargs: Trainer.compute_loss(*args, **kwargs) / 2},
    make_model=whole.DropsTheCount,
    ranks=2,
)


def old_loss(self, model, inputs, return_outputs=False):
    return method_for(MEANS["a mean"])["compute_loss"](self, model, inputs)


def dividing_step(self, model, inputs, num_items_in_batch=None):
    loss = self.compute_loss(model, inputs, num_items_in_batch=num_items_in_batch)
    loss = loss / self.args.gradient_accumulation_steps
    self.accelerator.backward(loss, **({"scale_wrt_gas": False} if ON == "deepspeed" else {}))
    return loss.detach().to(self.args.device)


def hooked_bert():
    def divide(module, args, outputs):
        if outputs.loss is not None:
            outputs.loss = outputs.loss / STEPS

    model = whole.bert("MaskedLM")
    model.register_forward_hook(divide)
    return model


@functools.cache
def compiled_division():
    return torch.compile(lambda total, count: total / count, backend="aot_eager", fullgraph=True)


def compiled_share(p):
    return compiled_division()(p.total, p.count)


if ON == "cpu" and releases("transformers", since="4.50").covers_installed():  # it counts in torch
    add("a compiled function is given the count", SHARE, SUMMED, methods=method_for(compiled_share))
OLD_UNDER_NEW = {"compute_loss": old_loss, "training_step": dividing_step}
add("an old loss under a step that divides", MEAN, PLAIN, methods=OLD_UNDER_NEW)
if ON != "device_map" and releases("transformers", since="5").covers_installed():
    add("a hook that divides a stock head's loss", DOUBT, make_model=hooked_bert)


def attacked(batch):
    return {**batch, "input_ids": batch["input_ids"].flip(1)}


def adversarial(self, model, inputs, *args):
    loss = Trainer.training_step(self, model, inputs, *args)
    self.accelerator.backward(self.compute_loss(model, attacked(inputs)))
    return loss


def backward_in_the_loss(self, model, inputs, num_items_in_batch=None):
    compute_loss = method_for(MEANS["a mean"])["compute_loss"]
    self.accelerator.backward(compute_loss(self, model, attacked(inputs)))
    return compute_loss(self, model, inputs)


def cured(edit):
    def training_step(self, model, inputs, *args):
        loss = Trainer.training_step(self, model, inputs, *args)
        for weight in model.parameters() if self.accelerator.sync_gradients else ():
            edit(weight.grad)
        return loss

    return {**method_for(MEANS["a mean"]), "training_step": training_step}


def twice(model, batch, count):
    return PLAIN(model, batch, count) + PLAIN(model, attacked(batch), count)


if ON != "deepspeed":  # which counts each backward as a micro-batch, and hides the gradients
    add(
        "a second backward",
        MEAN,
        twice,
        methods={**method_for(MEANS["a mean"]), "training_step": adversarial},
    )
    add(
        "a backward in the loss",
        MEAN,
        twice,
        methods={
            "compute_loss": backward_in_the_loss,
            "training_step": lambda *args: Trainer.training_step(*args),
        },
    )
    add("a cure of the gradients", DOUBT, methods=cured(lambda gradient: gradient.div_(STEPS)))
    add("a cure of their data", DOUBT, methods=cured(lambda gradient: gradient.data.div_(STEPS)))
