"""Bring up any DeepSpeed release in a rank: on GPUs where there are some, else on the CPU."""

from __future__ import annotations

import argparse
import contextlib
import gc
import importlib
import logging
import os
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import CannotRun, Rank, releases

TRAINS_ON_CPU = releases("deepspeed", since="0.14.1")
STARTS_ITS_OWN_GROUP = releases("deepspeed", since="0.6.6", fixed="0.7.0")  # even if there is one
SENDS_FP16 = releases("deepspeed", since="0.5.8", fixed="0.9.0")  # under ZeRO, even in float32


def prepare() -> None:
    """Import DeepSpeed, and pay for torch's lazy imports, once before the ranks are forked."""
    if not torch.cuda.is_available():
        _require_training_on_cpu()
        os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed

    logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
    # Else the CPU accelerator compiles a shared-memory allreduce, which takes a minute.
    getattr(deepspeed.ops, "__compatible_ops__", {})["deepspeed_shm_comm"] = False
    torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=1).step()
    with contextlib.suppress(ImportError):  # where there is one, every engine loads it, slowly
        importlib.import_module("deepspeed.runtime.zero.muon.muon_optimizer")
    gc.freeze()  # DeepSpeed collects often, and each pass would copy the forked heap


def _require_training_on_cpu() -> None:
    if not TRAINS_ON_CPU.covers_installed():
        raise CannotRun("DeepSpeed before 0.14.1 trains only on a CUDA GPU, and none is visible")


def join(rank: Rank) -> Any:
    """Join the process group, and return the deepspeed module."""
    import deepspeed

    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if gpus:
        os.environ["LOCAL_RANK"] = str(rank.number % gpus)
        torch.cuda.set_device(rank.number % gpus)
    elif "DS_ACCELERATOR" not in os.environ:  # this case hides the GPUs that the import saw
        _require_training_on_cpu()
        from deepspeed.accelerator import cpu_accelerator, set_accelerator

        set_accelerator(cpu_accelerator.CPU_Accelerator())
    backend = "nccl" if gpus >= rank.world_size else "gloo"  # NCCL lets no two ranks share a GPU
    if STARTS_ITS_OWN_GROUP.covers_installed():
        store = (rank.scratch / "store").as_uri()
        place = f"{store}?rank={rank.number}&world_size={rank.world_size}"
        deepspeed.init_distributed(dist_backend=backend, init_method=place)
        return deepspeed
    join_ranks(rank, backend)
    if hasattr(deepspeed, "comm"):
        deepspeed.init_distributed(dist_backend=backend, auto_mpi_discovery=False)
    return deepspeed


def initialize(model: torch.nn.Module, config: dict[str, Any], **options: Any) -> Any:
    """An engine, from the arguments that every release takes."""
    import deepspeed

    wants_fp16, on_cpu = config.get("fp16", {}).get("enabled"), not torch.cuda.is_available()
    if wants_fp16 and on_cpu and not deepspeed.get_accelerator().is_fp16_supported():
        raise CannotRun("DeepSpeed trains in fp16 only on a GPU, or a CPU with fp16 instructions")
    args = argparse.Namespace(local_rank=int(os.environ["LOCAL_RANK"]), deepspeed_config=None)
    return deepspeed.initialize(args=args, model=model, config_params=config, **options)[0]


def full_weights(model: torch.nn.Module) -> training.Weights:
    """Whole copies of the weights, gathered if ZeRO-3 has partitioned them."""
    import deepspeed

    weights = training.weights_of(model)
    for name, weight in model.named_parameters():
        if hasattr(weight, "ds_id"):
            with deepspeed.zero.GatheredParameters([weight]):
                weights[name] = weight.detach().cpu().clone()
    return weights
