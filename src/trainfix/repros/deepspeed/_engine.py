"""Train a set-up under DeepSpeed and hold it to plain PyTorch."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _masters, _optimizers, _reference, _start
from trainfix.repros.deepspeed._models import Model
from trainfix.repros.deepspeed._setup import CLIP_NORM, STEPS, Setup
from trainfix.repros.deepspeed._support import able_to_run
from trainfix.repros.kit.reproducer import CannotRun, Rank, Reproducer


def reproducer(*faulty: Setup, healthy: Setup) -> Reproducer:
    repro = Reproducer(_start.prepare)
    for setup in (*faulty, healthy):
        add_case(repro, setup, healthy=setup is healthy)
    if not able_to_run(healthy).covers_installed():  # an older release needs a control too
        stages = [one.stage for one in faulty if able_to_run(one).covers_installed()]
        plain = Setup(stage=min(stages, default=0))
        if plain not in faulty:
            add_case(repro, plain, healthy=True)
    return repro


def add_case(repro: Reproducer, setup: Setup, **options: Any) -> None:
    declare = repro.case(str(setup), ranks=setup.ranks, when=able_to_run(setup), **options)
    declare(partial(train, setup=setup))


def train(rank: Rank, setup: Setup) -> str:
    _start.join(rank)
    engine = start(setup)
    done = STEPS // 2 if setup.resume else 0
    if setup.resume:
        advance(engine, rank, range(done))
        engine.save_checkpoint(str(rank.scratch / "checkpoint"))
        engine = start(setup)
        engine.load_checkpoint(str(rank.scratch / "checkpoint"))
    advance(engine, rank, range(done, STEPS))
    return check(engine)


def start(setup: Setup) -> Any:
    import deepspeed

    on_cpu = not torch.cuda.is_available()
    if "fp16" in setup.precision and on_cpu and not deepspeed.get_accelerator().is_fp16_supported():
        raise CannotRun("DeepSpeed trains in fp16 only on a GPU, or a CPU with fp16 instructions")
    model = Model(setup)
    optimizer = _optimizers.optimizer_of(model, setup)
    config, scheduler = config_of(setup), None
    factory = partial(_optimizers.torch_scheduler, groups=len(optimizer.param_groups))
    if setup.scheduler in ("lambda", "factory"):
        scheduler = factory(optimizer) if setup.scheduler == "lambda" else factory
    elif setup.scheduler != "none":
        inherits = _optimizers.INHERITS_RATES.covers_installed()
        rates = None if inherits else [group["lr"] for group in optimizer.param_groups]
        config["scheduler"] = _optimizers.deepspeed_schedule(setup.scheduler, rates)
    with _optimizers.starting_up(optimizer, setup):
        return _start.initialize(model, config, optimizer=optimizer, lr_scheduler=scheduler)


def config_of(setup: Setup) -> dict[str, Any]:
    zero: dict[str, Any] = {
        "stage": setup.stage,
        "contiguous_gradients": setup.contiguous,
        "overlap_comm": setup.overlap,
        "reduce_bucket_size": setup.bucket,
        "stage3_prefetch_bucket_size": setup.bucket,
        "stage3_param_persistence_threshold": 0,
    }
    if setup.offload:
        zero["offload_optimizer"] = {"device": "cpu"}
    told = setup.accumulation if setup.loop in ("engine", "tensor", "trainer") else 1
    return {
        "train_micro_batch_size_per_gpu": training.BATCH_SIZE,
        "gradient_accumulation_steps": told,
        "gradient_clipping": CLIP_NORM if setup.clipping else 0.0,
        "steps_per_print": 1000,
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
        "zero_optimization": zero,
        "bf16": {"enabled": setup.precision.startswith("bf16")},
        "fp16": {"enabled": setup.precision.startswith("fp16"), "loss_scale": 128},
        "data_types": {"grad_accum_dtype": "fp32"} if setup.precision.endswith("sum") else {},
    }


def advance(engine: Any, rank: Rank, steps: range) -> None:
    """Take optimizer steps, in the way that the set-up's `loop` names.

    engine: `engine.backward` and `engine.step` for each micro-batch.
    tensor: the same with `loss.backward()`, which DeepSpeed takes from 0.18.3 on.
    trainer: as accelerate does. The caller divides the loss, and marks the last micro-batch.
    manual: the same, with no accumulation in the config.
    repeated: no accumulation in the config and no marks: just several backward calls a step.
    forwards-first: the same, with all of a step's forward calls before its backward calls.
    tensor-forwards-first: the same with `loss.backward()`.
    """
    model, setup = engine.module, engine.module.setup
    count = setup.accumulation
    for step in steps:
        batches = range(step * count, (step + 1) * count)
        losses = (model.loss(engine, micro_step, rank.number) for micro_step in batches)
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


def check(engine: Any) -> str:
    got = _masters.master_weights(engine.module, engine.optimizer)
    _reference.require_plain_weights(got, engine.module.setup)
    return training.digest(got)
