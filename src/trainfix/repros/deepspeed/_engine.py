"""Train a set-up under DeepSpeed and hold it to plain PyTorch."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, Mapping

import torch

from trainfix.core.gate import Gate
from trainfix.repros import training
from trainfix.repros.deepspeed import _masters, _optimizers, _reference, _start
from trainfix.repros.deepspeed._models import MakeModel, loss_of, model_of
from trainfix.repros.deepspeed._setup import CLIP_NORM, STEPS, STOCK, Setup
from trainfix.repros.deepspeed._support import able_to_run
from trainfix.repros.kit.reproducer import CannotRun, Rank, Reproducer

# Runs from 0.3.1 on, whose ZeRO has only fp16, which the CPU accelerator may lack.
# The bucket holds three layers, and leaves the fourth for a second one.
OLD_ZERO2 = STOCK._replace(bucket=200, precision="fp16" if torch.cuda.is_available() else "fp32")
Callback = Callable[[Any], object]  # is given the engine


def reproducer(*faulty: Setup, healthy: Setup) -> Reproducer:
    repro = Reproducer(_start.prepare)
    for setup in (*faulty, healthy):
        add_case(repro, setup, healthy=setup is healthy)
    if not able_to_run(healthy).covers_installed():  # an older release needs a control too
        stages = [setup.stage for setup in faulty if able_to_run(setup).covers_installed()]
        plain = Setup(stage=min(stages, default=0))
        if plain not in faulty:
            add_case(repro, plain, healthy=True)
    return repro


def add_case(repro: Reproducer, setup: Setup, healthy: bool = False, seconds: float = 120) -> None:
    """A case named after its set-up, on the releases that can run that."""
    when = able_to_run(setup)
    declare = repro.case(str(setup), ranks=setup.ranks, seconds=seconds, healthy=healthy, when=when)
    declare(partial(train, setup=setup))


def add_named(
    repro: Reproducer,
    name: str,
    setup: Setup,
    make_model: MakeModel = training.Net,
    before_forward: Callback | None = None,
    healthy: bool = False,
    when: Gate | None = None,
) -> None:
    """A case with a model or a callback of its own, so that only `when` can say where it runs."""
    declare = repro.case(name, ranks=setup.ranks, healthy=healthy, when=when)
    declare(partial(train, setup=setup, make_model=make_model, before_forward=before_forward))


def train(
    rank: Rank, setup: Setup, make_model: MakeModel = None, before_forward: Callback | None = None
) -> str:
    _start.join(rank)
    engine = start(setup, make_model)
    done = STEPS // 2 if setup.resume else 0
    if setup.resume:
        advance(engine, rank, setup, range(done), before_forward)
        engine.save_checkpoint(str(rank.scratch / "checkpoint"))
        engine = start(setup, make_model)
        engine.load_checkpoint(str(rank.scratch / "checkpoint"))
    advance(engine, rank, setup, range(done, STEPS), before_forward)
    return check(engine.module, engine.optimizer, setup, make_model)


def start(setup: Setup, make_model: MakeModel = None) -> Any:
    import deepspeed

    on_cpu = not torch.cuda.is_available()
    if "fp16" in setup.precision and on_cpu and not deepspeed.get_accelerator().is_fp16_supported():
        raise CannotRun("DeepSpeed trains in fp16 only on a GPU, or a CPU with fp16 instructions")
    model = model_of(setup, make_model)
    optimizer = _optimizers.optimizer_of(model, setup)
    config = config_of(setup, rates=[group["lr"] for group in optimizer.param_groups])
    scheduler = None
    if setup.scheduler in ("lambda", "factory"):
        factory = partial(_optimizers.torch_scheduler, groups=len(optimizer.param_groups))
        scheduler = factory(optimizer) if setup.scheduler == "lambda" else factory
    with _optimizers.starting_up(optimizer, setup):
        return _start.initialize(model, config, optimizer=optimizer, lr_scheduler=scheduler)


def config_of(setup: Setup, rates: list[float] | None = None) -> dict[str, Any]:
    """`rates` are the optimizer's, for a WarmupLR that is too old to inherit them."""
    zero = {
        "stage": setup.stage,
        "contiguous_gradients": setup.contiguous,
        "overlap_comm": setup.overlap,
        "round_robin_gradients": setup.round_robin or None,
        "offload_optimizer": {"device": "cpu"} if setup.offload else None,
        "reduce_bucket_size": setup.bucket,
        "stage3_prefetch_bucket_size": setup.bucket
        if setup.prefetch == "bucket"
        else setup.prefetch,
        # Persistent weights are gathered in a way that NCCL keeps in order, and gloo does not.
        "stage3_param_persistence_threshold": 0,
    }
    checkpoint: dict[str, Any] = {"load_universal": True} if setup.universal else {}
    if setup.writer != "torch":
        decoupled = setup.writer == "decoupled"
        checkpoint["writer"] = {
            "type": "python",
            "data_parallel": "machine",
            "decoupled": decoupled,
        }
    told = setup.accumulation if setup.loop in ("engine", "tensor", "trainer") else 1
    config = {
        "train_micro_batch_size_per_gpu": training.BATCH_SIZE,
        "gradient_accumulation_steps": told,
        "gradient_clipping": CLIP_NORM if setup.clipping else 0.0,
        "steps_per_print": 1000,
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
        "zero_optimization": _given(zero),
        "bf16": {"enabled": setup.precision.startswith("bf16")},
        "fp16": {"enabled": setup.precision.startswith("fp16"), "loss_scale": 128},
        "data_types": {"grad_accum_dtype": "fp32"} if setup.precision.endswith("sum") else {},
        "checkpoint": checkpoint or None,
        "scheduler": _optimizers.deepspeed_schedule(setup.scheduler, rates),
    }
    return _given(config)


def _given(options: Mapping[str, object]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def advance(
    engine: Any, rank: Rank, setup: Setup, steps: range, before_forward: Callback | None = None
) -> None:
    """Take optimizer steps, in the way that the set-up's `loop` names.

    engine: `engine.backward` and `engine.step` for each micro-batch.
    tensor: the same with `loss.backward()`, which DeepSpeed takes from 0.18.3 on.
    trainer: as accelerate does. The caller divides the loss, and marks the last micro-batch.
    manual: the same, with no accumulation in the config.
    repeated: no accumulation in the config and no marks: just several backward calls a step.
    forwards-first: the same, with all of a step's forward calls before its backward calls.
    tensor-forwards-first: the same with `loss.backward()`.
    """

    def forward(micro_step: int) -> torch.Tensor:
        if before_forward:
            before_forward(engine)
        return loss_of(engine.module, engine)(micro_step, rank.number)

    count = setup.accumulation
    for step in steps:
        losses = map(forward, range(step * count, (step + 1) * count))
        for done, loss in enumerate(list(losses) if "first" in setup.loop else losses, 1):
            if setup.overflow and (step, done) == (1, 1):
                loss = loss * 1e9
            if setup.loop in ("trainer", "manual"):
                engine.set_gradient_accumulation_boundary(done == count)
            if setup.loop == "engine":
                engine.backward(loss)
            elif setup.loop == "tensor":
                engine.scale(loss).backward()
            elif setup.loop == "tensor-forwards-first":
                engine.scale(loss / count).backward()
            elif setup.loop == "trainer":
                engine.backward(loss / count, scale_wrt_gas=False)
            else:
                engine.backward(loss / count)
            if done == count or setup.loop in ("engine", "tensor"):
                engine.step()


def check(
    model: torch.nn.Module, optimizer: Any, setup: Setup, make_model: MakeModel = None
) -> str:
    """`optimizer` is DeepSpeed's, which holds the master weights in half precision."""
    got = _masters.master_weights(model, optimizer)
    _reference.require_plain_weights(got, setup, make_model)
    return training.digest(got)
