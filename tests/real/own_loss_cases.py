"""Run in a stack: Trainer on losses, models and subclasses that a user wrote.

OWN_LOSS_ON is a job's device, or "deepspeed".
A case in doubt only returns its digest: nothing may change there.
"""

import functools
import os
from functools import partial

import torch
import transformers
from torch.nn.functional import cross_entropy

from trainfix.repros.jobs import language, trainer_deepspeed
from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import batch_loss, llama, texts, token_loss
from trainfix.repros.jobs.trainer import add_case, check, new_trainer, prepare, trained
from trainfix.repros.kit.reproducer import Reproducer, releases, require
from trainfix.repros.transformers._models import DropsTheCount, TakesNoCount, uncounted_llama

ON = os.environ.get("OWN_LOSS_ON", "cpu")
STEPS, ROWS_A_BATCH = 3, 2  # a division by 3 cannot be undone bit for bit
ROWS = texts([1, 3, 7, 2, 6, 6, 1, 4, 2, 5, 7, 7])
MEAN, SHARE, DOUBT = "mean", "share", "in doubt"
IS_DIVIDED_AGAIN = (
    ON == "deepspeed" and releases("transformers", fixed="4.49").covers_installed()
) or releases("transformers", since="5.2", fixed="5.5.4").covers_installed()
Trainer = transformers.Trainer


repro = Reproducer(trainer_deepspeed.prepare if ON == "deepspeed" else prepare)
JOB = trainer_job(accumulation=STEPS, batch=1 if ON == "data-parallel" else ROWS_A_BATCH)
JOB = JOB._replace(deepspeed=True, stage=1) if ON == "deepspeed" else JOB._replace(device=ON)


def train(rank, job, fate, loss_of, make_model=llama, methods=None, **attributes):
    """`loss_of(model, batch, count)` is what the script means, for one micro-batch."""
    options = trainer_deepspeed.join(rank, job) if job.deepspeed else {}
    trainer, losses = new_trainer(rank, job, make_model(), ROWS, methods, **options), []
    vars(trainer).update(attributes)
    if fate == DOUBT:
        return trained(trainer)

    def of_the_step(model, batch):
        count = batch["labels"].ge(0).sum()
        parts = zip(*(part.split(ROWS_A_BATCH) for part in batch.values()))
        each = torch.stack([loss_of(model, dict(zip(batch, part)), count) for part in parts])
        losses.append(each.mean() if fate == MEAN else each.sum())
        return losses[-1]

    digest, logged = check(trainer, of_the_step).split()
    due = torch.stack(losses).mean().item()
    # Trainer's figure is one rank's, and of one backward. Under DataParallel it is not weighed.
    # Where the backend divides a mean, the gradients are right and the figure is left as it is.
    is_plain = rank.world_size == 1 and "training_step" not in (methods or {})
    if is_plain and ON != "data-parallel" and not IS_DIVIDED_AGAIN:
        require(abs(float(logged) - due) < 1e-4 * due, f"it logged a loss of {logged}, not {due}")
    return digest


def add(name, fate, loss_of=None, ranks=1, clipping=False, **options):
    if ranks == 1 or ON == "cpu":
        job = JOB._replace(ranks=ranks, clipping=clipping)
        add_case(repro, f"{fate}: {name}", job, body=train, fate=fate, loss_of=loss_of, **options)


class Parts:
    """What a user makes a loss of."""

    def __init__(self, logits, labels, count, trainer=None):
        self.logits, self.count, self.trainer = logits, count, trainer
        self.labels = labels.to(logits.device)
        if torch.is_tensor(count):
            self.count = count.flatten()[0].to(logits.device)
        self.each = token_loss(logits, self.labels, reduction="none")
        self.mean, self.total = (
            token_loss(logits, self.labels, reduction=how) for how in ("mean", "sum")
        )
        self.own = self.labels.ge(0).sum()

    @property
    def steps(self):
        return STEPS if self.trainer is None else self.trainer.args.gradient_accumulation_steps

    @property
    def rows(self):
        return cross_entropy(self.logits[:, 0], self.labels[:, -1])


def row_by_row(loss_of, model, batch, count):
    """Under DataParallel each replica takes its own mean."""
    rows = zip(*(part.split(1) for part in batch.values()))
    return torch.stack([loss_of(model, dict(zip(batch, row)), None) for row in rows]).mean()


def meaning(formula):
    def loss_of(model, batch, count):
        return formula(Parts(model(input_ids=batch["input_ids"]).logits, batch["labels"], count))

    return loss_of


def method_for(formula):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        logits = model(input_ids=inputs["input_ids"]).logits
        return formula(Parts(logits, inputs["labels"], num_items_in_batch, self))

    return {"compute_loss": compute_loss}


def func_for(formula):
    return lambda out, labels, num_items_in_batch: formula(
        Parts(out.logits, labels, num_items_in_batch)
    )


def model_for(formula):
    class Own(TakesNoCount):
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
    "classes with weights": lambda p: token_loss(
        p.logits, p.labels, weight=torch.linspace(1, 3, 32).to(p.logits.device)
    ),
    "classes with weights, smoothed": lambda p: token_loss(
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
    if (fate, ON) == (MEAN, "data-parallel"):
        loss_of = partial(row_by_row, loss_of)
    add(f"in the model, {name}", fate, loss_of, make_model=model_for(formula))

PLAIN, SUMMED = meaning(MEANS["a mean"]), meaning(SHARES["over the count"])
UNDONE = DOUBT if IS_DIVIDED_AGAIN else SHARE
for name, fate, formula, options in (
    ("over the steps", SHARE, lambda p: p.mean / p.steps, {}),
    ("the steps in a weight", DOUBT, lambda p: 0.7 / p.steps * p.mean, {}),
    ("undone", UNDONE, lambda p: p.total / p.count * STEPS, {}),
    ("an average count", UNDONE, lambda p: p.total / (p.count / STEPS), {}),
    ("two tasks, clipped", MEAN, MEANS["two tasks"], {"clipping": True}),
    ("declared", MEAN, lambda p: p.mean / 3, {"loss_is_scaled_for_ga": False}),
    ("declared", SHARE, lambda p: p.mean / 3, {"loss_is_scaled_for_ga": True}),
):
    add(name, fate, meaning(formula), methods=method_for(formula), **options)
for fate, formula in ((MEAN, MEANS["a mean"]), (SHARE, SHARES["over the count"])):
    add("a compute_loss_func", fate, meaning(formula), compute_loss_func=func_for(formula))
add("Llama", SHARE, SUMMED)
add("a stock head that takes no count", SHARE, SUMMED, make_model=uncounted_llama)
add(
    "a stock head that drops the count",
    SHARE,
    lambda model, batch, count: batch_loss(model, batch, shifts=False, reduction="sum") / count,
    make_model=partial(language.bert, "MaskedLM"),
) if ON != "device-map" else None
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
    make_model=DropsTheCount,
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

    model = language.bert("MaskedLM")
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
if ON != "device-map" and releases("transformers", since="5").covers_installed():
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
