"""Train a job with transformers' Trainer, and hold it to plain PyTorch on each step's rows."""

from __future__ import annotations

import contextlib
import copy
import gc
import importlib
import itertools
import math
from functools import partial
from typing import Any, Callable, Mapping, Sequence

import torch

from trainfix.core.gate import Gate
from trainfix.repros import training
from trainfix.repros.jobs import accelerate, language
from trainfix.repros.jobs.job import CLIP_NORM, Job, trainer_job
from trainfix.repros.jobs.language import Loss, Row
from trainfix.repros.kit.reproducer import CannotRun, Rank, Reproducer, require

USUAL, STATEFUL = trainer_job(), trainer_job(optimizer="adamw", scheduler="linear")
LEARNING_RATE = 0.1
# So large that Adam's step shows the size of a gradient, and does not blow up its rounding.
ADAM_EPSILON = 1.0
LOSS_SCALE = 128.0  # no step overflows at this, unless the job says so
OWN_MEANS = ("old-method", "mean-method", "mean-func")
LOSSES = ("model", "smoothed", *OWN_MEANS, "count-func")
_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_OPTIMIZERS = {"sgd": "sgd", "adamw": "adamw_torch", "fused-adamw": "adamw_torch_fused"}
_SCHEDULES = {"none": "constant", "linear": "linear"}
_FIELDS = (
    *("accumulation", "precision", "resume", "optimizer", "scheduler", "clipping", "model", "lora"),
    *("checkpointing", "batch", "rows", "order", "short_last_window", "loss", "overflow"),
    *("deepspeed", "stage", "prefetch"),  # by way of `trainer_deepspeed`
)
Windows = Sequence[Sequence[Sequence[Row]]]  # the rows of each micro-batch, of each step


def prepare() -> None:
    """Pay for the lazy imports once, before the ranks are forked."""
    for module in ("trainer", *(f"models.{name}.modeling_{name}" for name in ("gpt2", "bert"))):
        importlib.import_module(f"transformers.{module}")
    torch.optim.SGD(language.llama().parameters(), lr=1).step()
    gc.freeze()


def arguments(rank: Rank, job: Job = USUAL, kind: Any = None, **options: Any) -> Any:
    """The job's `TrainingArguments`, with `options` over them. kind: a subclass, such as TRL's."""
    from transformers import TrainingArguments

    made = (kind or TrainingArguments)(**settings_of(rank, job, **options))
    if made.world_size != rank.world_size:
        raise CannotRun("this accelerate runs these ranks only with GPUs")
    return made


def settings_of(rank: Rank, job: Job, **options: Any) -> dict[str, Any]:
    """The keywords of `arguments`, for a program that builds its own."""
    from transformers import TrainingArguments

    if job.deepspeed and "deepspeed" not in options:
        raise ValueError(f"{job} needs the options from `trainer_deepspeed`")
    if job.precision == "fp16" and rank.device == "cpu":
        raise CannotRun("Trainer trains in fp16 only on a GPU, and none is visible")
    known = TrainingArguments.__dataclass_fields__
    settings: dict[str, Any] = {
        "per_device_train_batch_size": job.batch,
        "gradient_accumulation_steps": job.accumulation,
        "gradient_checkpointing": job.checkpointing,
        "label_smoothing_factor": language.scoring_of(job)["label_smoothing"],
        "bf16": _TYPES[job.precision] is torch.bfloat16,
        "fp16": _TYPES[job.precision] is torch.float16,
        "optim": "sgd" if job.optimizer == "fused-sgd" else _OPTIMIZERS[job.optimizer],
        "learning_rate": LEARNING_RATE,
        "adam_epsilon": ADAM_EPSILON,
        "lr_scheduler_type": _SCHEDULES[job.scheduler],
        "max_grad_norm": CLIP_NORM if job.clipping else 0.0,
        "save_strategy": "steps" if "save_steps" in options else "no",
        "report_to": [],
        "disable_tqdm": True,
    }
    if job.order == "by-length":
        by_strategy = {"train_sampling_strategy": "group_by_length"}
        settings.update({"group_by_length": True} if "group_by_length" in known else by_strategy)
    if "deepspeed" not in options:
        accelerate.join(rank)
        if rank.device == "cpu":
            settings["use_cpu" if "use_cpu" in known else "no_cuda"] = True
            settings["ddp_backend"] = "gloo" if rank.world_size > 1 else None
    return {"output_dir": str(rank.scratch / "run"), **settings, **options}


def checkpoint(rank: Rank, step: int | None) -> str | None:
    return None if step is None else str(rank.scratch / "run" / f"checkpoint-{step}")


def new_trainer(
    rank: Rank,
    job: Job = USUAL,
    model: Any = None,
    dataset: Any = None,
    methods: Mapping[str, Any] | None = None,
    loss_func: Any = None,
    **options: Any,
) -> Any:
    """It takes one pass over the rows, unless the options, which are `arguments`', say otherwise.

    model, dataset, loss_func: in the place of the job's. methods: those of a subclass.
    """
    from transformers import Trainer

    job.require_only(*_FIELDS)
    if job.loss not in LOSSES or job.order == "sampler":
        raise ValueError(f"Trainer's driver cannot run {job}")
    model = language.model_of(job) if model is None else model
    untrained = copy.deepcopy(model)
    given: dict[str, Any] = {}
    if dataset is None:
        dataset, given["data_collator"] = rows_of(job), language.collate
    if not options.keys() & {"max_steps", "num_train_epochs"}:
        options["max_steps"] = _steps_an_epoch(job, dataset)
    loss_func = loss_func or _loss_func(job)
    if loss_func is not None:
        given["compute_loss_func"] = loss_func
    if job.device == "device-map":
        spread(getattr(model, "get_base_model", lambda: model)())
    own = {**_methods(job), **(methods or {}), "job": job, "untrained": untrained}
    args = arguments(rank, job, **options)
    trainer = type("Subclass", (Trainer,), own)(model, args, train_dataset=dataset, **given)
    if getattr(model, "accepts_loss_kwargs", None) is False:  # Trainer asks only from 4.48
        trainer.model_accepts_loss_kwargs = False
    if job.optimizer == "fused-sgd":
        trainer.optimizer = torch.optim.SGD(_trainable(model), LEARNING_RATE, fused=True)
    if job.precision == "fp16":
        scaler = trainer.accelerator.scaler
        scaler.load_state_dict({**scaler.state_dict(), "scale": LOSS_SCALE})
    if job.overflow:
        _trainable(model)[0].register_hook(
            lambda gradient: gradient * (math.inf if trainer.state.global_step == 1 else 1)
        )
    return trainer


def rows_of(job: Job) -> list[Row]:
    """For two whole steps. A short window has one more micro-batch, which may lack a row."""
    batches = 2 * job.accumulation + job.short_last_window
    is_last_batch_short = job.short_last_window and job.batch > job.ranks
    return language.rows_of(job, batches * _batch_of(job) * job.ranks - is_last_batch_short)


def _batch_of(job: Job) -> int:
    return job.batch * (2 if job.device == "data-parallel" else 1)  # a batch for each GPU


def _steps_an_epoch(job: Job, dataset: Any) -> int:
    return math.ceil(len(dataset) / (_batch_of(job) * job.accumulation * job.ranks))


def _trainable(model: Any) -> list[Any]:
    return [weight for weight in model.parameters() if weight.requires_grad]


def _methods(job: Job) -> dict[str, Callable[..., Any]]:
    def in_order(self: Any, *_: Any) -> Any:
        return torch.utils.data.SequentialSampler(self.train_dataset)

    def compute_loss(self: Any, model: Any, inputs: Any, return_outputs: bool = False) -> Any:
        return language.batch_loss(model, inputs, **language.scoring_of(job))

    def mean(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        return compute_loss(self, model, inputs)

    own: dict[str, Callable[..., Any]] = {"old-method": compute_loss, "mean-method": mean}
    return {
        **({"_get_train_sampler": in_order} if job.order == "fixed" else {}),
        **({"compute_loss": own[job.loss]} if job.loss in own else {}),
    }


def _loss_func(job: Job) -> Callable[..., Any] | None:
    scoring = language.scoring_of(job)

    def mean(outputs: Any, labels: Any, num_items_in_batch: Any = None) -> Any:
        return language.token_loss(outputs.logits, labels, **scoring)

    def share(outputs: Any, labels: Any, num_items_in_batch: Any = None) -> Any:
        total = language.token_loss(outputs.logits, labels, reduction="sum", **scoring)
        return total / num_items_in_batch

    return {"mean-func": mean, "count-func": share}.get(job.loss)


def spread(model: Any) -> None:
    """As `device_map` does: the last layer that has weights of its own is on a second GPU."""
    from accelerate import dispatch_model

    *path, _ = list(dict(model.named_parameters()))[-1].split(".")
    places, module = {}, model
    for depth, part in enumerate(path):
        others = (name for name, _ in module.named_children() if name != part)
        places.update({".".join([*path[:depth], name]): 0 for name in others})
        module = getattr(module, part)
    dispatch_model(model, {**places, ".".join(path): 1})


def weights_of(model: Any) -> training.Weights:
    """Gathered, if ZeRO-3 has partitioned them."""
    partitioned = [weight for weight in model.parameters() if hasattr(weight, "ds_id")]
    gather = partitioned and importlib.import_module("deepspeed").zero.GatheredParameters
    with gather(partitioned) if gather else contextlib.nullcontext():
        return training.weights_of(model)


def trained(trainer: Any, resume: str | None = None) -> str:
    """Train, and return a digest of the weights."""
    trainer.train(resume_from_checkpoint=resume)
    trainer.accelerator.wait_for_everyone()
    return training.digest(weights_of(trainer.model))


def check(trainer: Any, loss_of: Loss | None = None, averaged: bool = False) -> str:
    """Train, compare the update, and return a digest of it and of the logged loss.

    loss_of: what the script means, on the whole batch of a step.
    averaged: it means the average over the micro-batches, as a mean of the user's own does.
    """
    job, rows, collate = trainer.job, trainer.train_dataset, trainer.data_collator
    an_epoch, steps = _steps_an_epoch(job, rows), trainer.args.max_steps
    steps = steps if steps > 0 else int(trainer.args.num_train_epochs) * an_epoch
    drawn: list[Sequence[Row]] = []

    def note_and_collate(batch: Sequence[Row]) -> Any:
        drawn.append(batch)
        return collate(batch)

    trainer.data_collator = note_and_collate
    logged = trainer.train().training_loss
    trainer.accelerator.wait_for_everyone()
    epochs = math.ceil(steps / an_epoch)
    orders = [rows] * epochs if job.order == "fixed" else _orders(job, rows, drawn, epochs)
    batches = (_in_groups(order, _batch_of(job)) for order in orders)
    windows = [
        part for epoch in batches for part in _in_groups(epoch, job.accumulation * job.ranks)
    ]
    if not averaged and job.loss not in OWN_MEANS:
        windows = [[[*itertools.chain(*window)]] for window in windows]
    loss_of = loss_of or partial(language.batch_loss, **language.scoring_of(job))
    plainly = partial(_train_plainly, untrained=trainer.untrained, windows=windows[:steps])
    want, rounding = plainly(job, loss_of=loss_of), 0.0
    if job.precision != "fp32":
        exact = plainly(job._replace(precision="fp32"), loss_of=loss_of)
        rounding = _share_between(want, exact, training.weights_of(trainer.untrained))
    # Under autocast, two right runs may each be as far from float32's as plain PyTorch's is.
    return f"{_require_update(trainer, want, 'the model', 2 * rounding)} {logged!r}"


def _share_between(rounded: training.Weights, *others: training.Weights) -> float:
    """others: the exact weights, and those before training."""
    mixed, exact, start = (
        torch.cat([weight.flatten() for weight in weights.values()])
        for weights in (rounded, *others)
    )
    return float((mixed - exact).norm() / (exact - start).norm())


def _in_groups(items: Sequence[Any], size: int) -> list[Any]:
    return [items[first : first + size] for first in range(0, len(items), size)]


def _orders(job: Job, rows: Sequence[Row], drawn: Sequence[Any], epochs: int) -> list[list[Row]]:
    """Of each epoch. Only the order is taken from the run, which has to draw every row once."""
    numbers = {id(row["input_ids"]): number for number, row in enumerate(rows)}
    own = [[numbers[id(row["input_ids"])] for row in batch] for batch in drawn]
    by_rank: list[Any] = [own] * job.ranks
    if job.ranks > 1:
        torch.distributed.all_gather_object(by_rank, own)
    order = [number for batches in zip(*by_rank) for batch in batches for number in batch]
    require(len(order) == epochs * len(rows), f"it drew {len(order)} rows in {epochs} epochs")
    for epoch in _in_groups(order, len(rows)):
        require(len(set(epoch)) == len(rows), f"an epoch's rows are {epoch}")
    return _in_groups([rows[number] for number in order], len(rows))


def _train_plainly(job: Job, untrained: Any, windows: Windows, loss_of: Loss) -> training.Weights:
    model, is_mixed = copy.deepcopy(untrained), job.precision != "fp32"
    device = "cuda" if is_mixed and torch.cuda.device_count() >= job.ranks else "cpu"
    weights, planned = _trainable(model.to(device)), len(windows)
    adam = partial(torch.optim.AdamW, eps=ADAM_EPSILON, weight_decay=0)
    optimizer = (adam if "adamw" in job.optimizer else torch.optim.SGD)(weights, LEARNING_RATE)
    falls = job.scheduler == "linear"
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda at: 1 - falls * at / planned)

    def loss_on(rows: Sequence[Row]) -> torch.Tensor:
        batch = {name: part.to(device) for name, part in language.collate(rows).items()}
        with torch.autocast(device, _TYPES[job.precision]) if is_mixed else contextlib.ExitStack():
            return loss_of(model, batch)

    step = training.plain_step(optimizer, scheduler, CLIP_NORM if job.clipping else None)
    taken = [window for at, window in enumerate(windows) if not (job.overflow and at == 1)]
    return training.train_plainly(model, step, taken, loss_on)


def _require_update(trainer: Any, want: training.Weights, name: str, rounding: float = 0) -> str:
    got, start = weights_of(trainer.model), training.weights_of(trainer.untrained)
    tolerance = max(rounding, training.TOLERANCES[_TYPES[trainer.job.precision]])
    training.require_same_whole_update(got, want, start, tolerance, name)
    return training.digest(got)


def train(
    rank: Rank,
    job: Job = USUAL,
    make_model: Callable[[], Any] | None = None,
    loss_of: Loss | None = None,
    averaged: bool = False,
    **options: Any,
) -> str:
    """`check` a `new_trainer`. A job that resumes has two epochs, and is held to itself too."""
    model = make_model() if make_model else language.model_of(job)
    if not job.resume:
        return check(new_trainer(rank, job, model, **options), loss_of, averaged)
    step = _steps_an_epoch(job, options.get("dataset") or rows_of(job)) + (job.resume == "step")
    options["num_train_epochs"] = 2
    unbroken = new_trainer(rank, job, copy.deepcopy(model), save_steps=step, **options)
    digest, want = check(unbroken, loss_of, averaged), weights_of(unbroken.model)
    resumed = new_trainer(rank, job, model, **options)
    trained(resumed, checkpoint(rank, step))
    return digest + _require_update(resumed, want, "the resumed model")


def resume(
    rank: Rank,
    job: Job = STATEFUL,
    make_model: Callable[[], Any] = partial(language.gpt2, 0.3),
    step: int = 2,
    **options: Any,
) -> str:
    """Bit for bit. By default with dropout, momentum and a schedule, so that all state counts."""
    first, second = make_model(), make_model()  # now: ZeRO-3 would partition a later one
    options = {"dataset": language.texts([5] * 8 * job.ranks), "max_steps": 4, **options}
    unbroken = trained(new_trainer(rank, job, first, save_steps=step, **options))
    resumed = trained(new_trainer(rank, job, second, **options), checkpoint(rank, step))
    require(resumed == unbroken, "the resumed run differs")
    return unbroken


def add_case(
    repro: Reproducer,
    name: str,
    job: Job,
    make_model: Callable[[], Any] | None = None,
    *,
    healthy: bool = False,
    when: Gate | None = None,
    body: Callable[..., object] = train,
    **options: Any,
) -> None:
    """options: those of `body`."""
    declare = repro.case(name, ranks=job.ranks, gpus=job.gpus, healthy=healthy, when=when)
    declare(partial(body, job=job, **options, **({"make_model": make_model} if make_model else {})))
