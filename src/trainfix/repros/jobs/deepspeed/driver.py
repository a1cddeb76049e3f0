"""Train a job under DeepSpeed and hold it to plain PyTorch."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, Mapping

import torch

from trainfix.core.gate import Gate
from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import masters, optimizers, reference, startup, stepping
from trainfix.repros.jobs.deepspeed.support import able_to_run
from trainfix.repros.jobs.job import CLIP_NORM, STEPS, STOCK, Job, deepspeed_job
from trainfix.repros.jobs.models import MakeModel, loss_of, model_of
from trainfix.repros.kit.reproducer import Rank, Reproducer

# Runs from 0.3.1 on, whose ZeRO has only fp16, which the CPU accelerator may lack.
# The bucket holds three layers, and leaves the fourth for a second one.
OLD_ZERO2 = STOCK._replace(bucket=200, precision="fp16" if torch.cuda.is_available() else "fp32")
Callback = Callable[[Any], object]  # is given the engine
_FIELDS = (
    *("accumulation", "precision", "overflow", "resume", "optimizer", "scheduler", "groups"),
    *("decay", "clipping", "weights", "output", "stage", "offload", "contiguous", "overlap"),
    *("bucket", "prefetch", "round_robin", "loop", "startup_step", "writer", "universal"),
)
_LACKS = {
    "device": ("data-parallel", "device-map"),
    "precision": ("fp64",),
    "resume": ("epoch",),
    "scheduler": ("linear", "step", "epoch", "plateau"),
}


def reproducer(*faulty: Job, healthy: Job) -> Reproducer:
    repro = Reproducer(startup.prepare)
    for job in (*faulty, healthy):
        add_case(repro, job, healthy=job is healthy)
    if not able_to_run(healthy).covers_installed():  # an older release needs a control too
        stages = [job.stage for job in faulty if able_to_run(job).covers_installed()]
        plain = deepspeed_job(stage=min(stages, default=0))
        if plain not in faulty:
            add_case(repro, plain, healthy=True)
    return repro


def add_case(repro: Reproducer, job: Job, healthy: bool = False, seconds: float = 120) -> None:
    """A case named after its job, on the releases that can run that."""
    when = able_to_run(job)
    declare = repro.case(
        str(job), ranks=job.ranks, gpus=job.gpus, seconds=seconds, healthy=healthy, when=when
    )
    declare(partial(train, job=job))


def add_named(
    repro: Reproducer,
    name: str,
    job: Job,
    make_model: MakeModel = models.Net,
    before_forward: Callback | None = None,
    healthy: bool = False,
    when: Gate | None = None,
) -> None:
    """A case with a model or a callback of its own, so that only `when` can say where it runs."""
    declare = repro.case(name, ranks=job.ranks, gpus=job.gpus, healthy=healthy, when=when)
    declare(partial(train, job=job, make_model=make_model, before_forward=before_forward))


def train(
    rank: Rank,
    job: Job,
    make_model: MakeModel = None,
    before_forward: Callback | None = None,
    **zero: Any,
) -> str:
    startup.join(rank)
    engine = start(job, make_model, **zero)
    done = STEPS // 2 if job.resume else 0
    if job.resume:
        advance(engine, rank, job, range(done), before_forward)
        engine.save_checkpoint(str(rank.scratch / "checkpoint"))
        engine = start(job, make_model, **zero)
        engine.load_checkpoint(str(rank.scratch / "checkpoint"))
    advance(engine, rank, job, range(done, STEPS), before_forward)
    return check(engine.module, engine.optimizer, job, make_model)


def start(job: Job, make_model: MakeModel = None, **zero: Any) -> Any:
    """`zero` holds more options for the config's `zero_optimization`."""
    job.require_only(*_FIELDS)
    if any(getattr(job, field) in values for field, values in _LACKS.items()):
        raise ValueError(f"DeepSpeed's driver cannot run {job}")
    model = model_of(job, make_model)
    optimizer = optimizers.optimizer_of(model, job)
    config = config_of(job, rates=[group["lr"] for group in optimizer.param_groups])
    config["zero_optimization"].update(zero)
    scheduler = None
    if job.scheduler in ("lambda", "factory"):
        factory = partial(optimizers.torch_scheduler, groups=len(optimizer.param_groups))
        scheduler = factory(optimizer) if job.scheduler == "lambda" else factory
    with optimizers.starting_up(optimizer, job):
        return startup.initialize(model, config, optimizer=optimizer, lr_scheduler=scheduler)


def config_of(job: Job, rates: list[float] | None = None) -> dict[str, Any]:
    """`rates` are the optimizer's, for a WarmupLR that is too old to inherit them."""
    zero = {
        "stage": job.stage,
        "contiguous_gradients": job.contiguous,
        "overlap_comm": job.overlap,
        "round_robin_gradients": job.round_robin or None,
        "offload_optimizer": {"device": "cpu"} if job.offload else None,
        "reduce_bucket_size": job.bucket,
        "stage3_prefetch_bucket_size": job.bucket if job.prefetch == "bucket" else job.prefetch,
        # Persistent weights are gathered in a way that NCCL keeps in order, and gloo does not.
        "stage3_param_persistence_threshold": 0,
    }
    checkpoint: dict[str, Any] = {"load_universal": True} if job.universal else {}
    if job.writer != "torch":
        decoupled = job.writer == "decoupled"
        checkpoint["writer"] = {
            "type": "python",
            "data_parallel": "machine",
            "decoupled": decoupled,
        }
    config = {
        "train_micro_batch_size_per_gpu": models.BATCH_SIZE,
        "gradient_accumulation_steps": stepping.configured_accumulation(job),
        "gradient_clipping": CLIP_NORM if job.clipping else 0.0,
        "steps_per_print": 1000,
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
        "zero_optimization": _given(zero),
        "bf16": {"enabled": job.precision.startswith("bf16")},
        "fp16": {"enabled": job.precision.startswith("fp16"), "loss_scale": 128},
        "data_types": {"grad_accum_dtype": "fp32"} if job.precision.endswith("sum") else {},
        "checkpoint": checkpoint or None,
        "scheduler": optimizers.deepspeed_schedule(job.scheduler, rates),
    }
    return _given(config)


def _given(options: Mapping[str, object]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def advance(
    engine: Any, rank: Rank, job: Job, steps: range, before_forward: Callback | None = None
) -> None:
    """Take optimizer steps, in the way that the job's `loop` names."""

    def forward(micro_step: int) -> torch.Tensor:
        if before_forward:
            before_forward(engine)
        return loss_of(engine.module, engine)(micro_step, rank.number)

    count = job.accumulation
    for step in steps:
        losses = map(forward, range(step * count, (step + 1) * count))
        for done, loss in enumerate(list(losses) if "first" in job.loop else losses, 1):
            if job.overflow and (step, done) == (1, 1):
                loss = loss * 1e9
            with stepping.micro_batch(engine, job, is_last=done == count):
                stepping.backward(engine, job, loss)
            if done == count or stepping.style_of(job) == "engine":
                engine.step()


def check(model: torch.nn.Module, optimizer: Any, job: Job, make_model: MakeModel = None) -> str:
    """`optimizer` is DeepSpeed's, which holds the master weights in half precision."""
    got = masters.master_weights(model, optimizer)
    reference.require_plain_weights(got, job, make_model)
    return training.digest(got)
