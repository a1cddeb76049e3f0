"""Programs for another release of accelerate."""

from __future__ import annotations

import contextlib
import functools
import importlib
from typing import Any

import torch

from trainfix.patches.accelerate.changed_interface import NEWER_DEVICES, patch, since
from trainfix.repros.changes import Examples
from trainfix.repros.kit.reproducer import Rank

examples = Examples(patch)
HAS_UTILS = since("0.12")  # and trackers


def accelerator(**options: Any) -> Any:
    import accelerate

    for name in ("AcceleratorState", "PartialState"):  # each keeps the first one's precision
        getattr(getattr(accelerate.state, name, None), "_shared_state", {}).clear()
    return accelerate.Accelerator(cpu=True, **options)


def loader_of(made: Any) -> Any:
    return made.prepare(torch.utils.data.DataLoader(range(4), batch_size=2, shuffle=True))


@examples.of("Accelerator(logging_dir=)", gives=("logs", "logs"), where=HAS_UTILS)
def logging_dir(rank: Rank) -> Any:
    beside = {"project_dir": "run"} if since("0.16").covers_installed() else {}
    return tuple(accelerator(logging_dir="logs", **more).logging_dir for more in ({}, beside))


@examples.of("Accelerator(project_dir=)", gives="run", where=HAS_UTILS)
def project_dir(rank: Rank) -> Any:
    return accelerator(project_dir="run").logging_dir


@examples.of(
    "Accelerator(project_config=)",
    "accelerate.utils.ProjectConfiguration",
    gives="logs",
    where=HAS_UTILS,
)
def project_config(rank: Rank) -> Any:
    from accelerate.utils import ProjectConfiguration

    project = ProjectConfiguration(project_dir="run", logging_dir="logs", total_limit=2)
    return accelerator(project_config=project).logging_dir


@examples.of("Accelerator(fp16=)", gives=["no", "fp16"], where=HAS_UTILS)
def fp16(rank: Rank) -> Any:
    from accelerate.state import AcceleratorState

    precisions = []
    for is_on in (False, True):
        with contextlib.suppress(ValueError):  # some want a GPU, after they have set the state
            accelerator(fp16=is_on)
        precisions.append(AcceleratorState(cpu=True).mixed_precision)
    return precisions


@examples.of("Accelerator(dispatch_batches=)", gives="DataLoaderDispatcher")
def dispatch_batches(rank: Rank) -> Any:
    return type(loader_of(accelerator(dispatch_batches=True))).__name__


@examples.of("Accelerator(even_batches=)", gives=(False, True), where=since("0.15"))
def even_batches(rank: Rank) -> Any:
    made = accelerator(even_batches=False, split_batches=True)
    return made.even_batches, made.split_batches


@examples.of("Accelerator(use_seedable_sampler=)", where=since("0.26"))
def seedable_sampler(rank: Rank) -> Any:
    """Its order follows from the first seed, whatever has been drawn since."""
    orders = []
    for draws in (0, 3):
        torch.manual_seed(0)
        rows = torch.utils.data.DataLoader(range(20), batch_size=20, shuffle=True)
        loader = accelerator(use_seedable_sampler=True).prepare(rows)
        torch.rand(draws)
        orders.append(next(iter(loader)).tolist())
    return orders[0] == orders[1]


@examples.of(
    "Accelerator(dataloader_config=)",
    "accelerate.DataLoaderConfiguration",
    "accelerate.utils.DataLoaderConfiguration",
    gives=("DataLoaderDispatcher", True),
)
def dataloader_config(rank: Rank) -> Any:
    from accelerate import DataLoaderConfiguration, utils

    made = accelerator(dataloader_config=DataLoaderConfiguration(dispatch_batches=True))
    split = accelerator(dataloader_config=utils.DataLoaderConfiguration(split_batches=True))
    return type(loader_of(made)).__name__, split.split_batches


@examples.of(
    "Accelerator.use_fp16",
    "AcceleratorState.use_fp16",
    gives=[False, False, True, True],
    where=since("0.20"),
)
def use_fp16(rank: Rank) -> Any:
    answers = []
    for precision in ("no", "bf16"):
        made = accelerator(mixed_precision=precision)
        answers += [made.use_fp16, made.state.use_fp16]
    return answers


@examples.of("DistributedType.TPU", "DistributedType.XLA", gives=(True, False), where=HAS_UTILS)
def tpu(rank: Rank) -> Any:
    from accelerate import DistributedType

    is_here = accelerator().distributed_type == DistributedType.TPU
    return DistributedType.TPU == DistributedType.XLA, is_here


@examples.of("accelerate.utils.is_tpu_available", gives=False, where=HAS_UTILS)
def is_tpu_available(rank: Rank) -> Any:
    from accelerate.utils import is_tpu_available

    return is_tpu_available()


def newer_device(device: str, rank: Rank) -> Any:
    from accelerate import DistributedType, utils

    if device == "xpu":
        is_there, kind = utils.is_xpu_available(), DistributedType.MULTI_XPU
    elif device == "npu":
        is_there, kind = utils.is_npu_available(), DistributedType.MULTI_NPU
    else:
        is_there, kind = utils.is_mlu_available(), DistributedType.MULTI_MLU
    return bool(is_there), accelerator().distributed_type == kind, kind == f"MULTI_{device.upper()}"


for _device in NEWER_DEVICES:
    examples.of(
        f"accelerate.utils.is_{_device}_available",
        f"DistributedType.MULTI_{_device.upper()}",
        gives=(False, False, True),
        where=HAS_UTILS,
    )(functools.update_wrapper(functools.partial(newer_device, _device), newer_device))


@examples.of(
    "accelerate.utils.DummyOptim",
    "accelerate.utils.DummyScheduler",
    gives=(0.5, 7),
    where=HAS_UTILS,
)
def placeholders(rank: Rank) -> Any:
    from accelerate.utils import DummyOptim, DummyScheduler

    schedule = DummyScheduler(DummyOptim([], lr=0.5), total_num_steps=7)
    return schedule.optimizer.lr, schedule.total_num_steps


@examples.of("accelerate.PartialState", gives=1, is_refused=True)
def partial_state(rank: Rank) -> Any:
    from accelerate import PartialState

    return PartialState(cpu=True).num_processes


repro = examples.reproducer(lambda: importlib.import_module("accelerate"))
