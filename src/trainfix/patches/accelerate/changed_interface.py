from __future__ import annotations

from typing import Any

from trainfix.core.declaration import releases
from trainfix.core.gate import Gate
from trainfix.patches._changes import Attribute, Call, Keyword, Name, Row, table_of
from trainfix.patches.accelerate._library import NEWEST
from trainfix.patches.accelerate._loader_options import ACCELERATOR, loader_options

OURS = "trainfix.patches.accelerate._stand_ins"
KINDS = "accelerate.utils.dataclasses:DistributedType"
NEWER_DEVICES = {"xpu": "0.20", "npu": "0.21", "mlu": "0.29"}


def since(release: str) -> Gate:
    return releases("accelerate", since=release)


def before(release: str) -> Gate:
    return releases("accelerate", fixed=release)


def _into_the_project(call: Call, folder: object) -> None:
    from accelerate.utils import ProjectConfiguration

    project = call.get("project_config") or ProjectConfiguration(call.get("project_dir"))
    project.logging_dir = folder
    call.set("project_config", project)


def _out_of_the_project(call: Call, project: Any) -> None:
    if project.automatic_checkpoint_naming or project.save_on_each_node:
        call.refuse()
    call.give("logging_dir", project.logging_dir or call.get("project_dir"))
    call.kwargs.pop("project_dir", None)


def _out_of_the_configuration(call: Call, loading: Any) -> None:
    if loading.use_stateful_dataloader or loading.data_seed is not None:
        call.refuse()
    for name in ("split_batches", "dispatch_batches", "even_batches", "use_seedable_sampler"):
        value = getattr(loading, name)
        if value != getattr(type(loading), name):
            call.give(name, value)


def _uses_mixed_precision(owner: Any) -> bool:
    """`use_fp16` was true for bf16 too."""
    return bool(owner.mixed_precision != "no")


ROWS: list[Row] = [
    Keyword(
        "logging_dir",
        of=ACCELERATOR,
        when=since("0.20"),
        harmless=[None],
        convert=_into_the_project,
        advice="Write `project_config=ProjectConfiguration(logging_dir=...)`.",
    ),
    Keyword(
        "fp16",
        of=ACCELERATOR,
        when=since("0.16"),
        harmless=[None, False],
        convert=lambda call, _: call.set("mixed_precision", "fp16"),
        advice='Write `mixed_precision="fp16"`.',
    ),
    *loader_options(since("1.0")),
    Keyword(
        "project_config",
        of=ACCELERATOR,
        when=before("0.16"),
        harmless=[None],
        convert=_out_of_the_project,
        advice="Naming checkpoints, and saving on each node, need a newer accelerate.",
    ),
    Keyword("project_dir", of=ACCELERATOR, when=before("0.16"), harmless=[None], to="logging_dir"),
    Keyword(
        "dataloader_config",
        of=ACCELERATOR,
        when=before("0.28"),
        harmless=[None],
        convert=_out_of_the_configuration,
        advice="`use_stateful_dataloader` needs accelerate 0.34, and `data_seed` 1.1.",
    ),
    Name(
        "accelerate.utils:ProjectConfiguration",
        when=before("0.16"),
        to=f"{OURS}:ProjectConfiguration",
        advice="Give `Accelerator` a `logging_dir`.",
    ),
    *(
        Name(
            f"{module}:DataLoaderConfiguration",
            when=before("0.28"),
            to=f"{OURS}:DataLoaderConfiguration",
            advice="Give its options to `Accelerator` itself.",
        )
        for module in ("accelerate", "accelerate.utils")
    ),
    *(
        Attribute(
            f"{owner}.use_fp16",
            when=since("1.0"),
            value=property(_uses_mixed_precision),
            advice='Write `mixed_precision != "no"`.',
        )
        for owner in ("accelerate.accelerator:Accelerator", "accelerate.state:AcceleratorState")
    ),
    Attribute(f"{KINDS}.TPU", when=since("1.0"), to="XLA"),
    Attribute(f"{KINDS}.XLA", when=before("0.28"), to="TPU"),
    Name(
        "accelerate.utils:is_tpu_available",
        when=since("0.28"),
        to=f"{OURS}:is_tpu_available",
        advice="Use is_torch_xla_available.",
    ),
    # A release cannot run on a device that it does not know.
    *(
        row
        for device, release in NEWER_DEVICES.items()
        for row in (
            Name(
                f"accelerate.utils:is_{device}_available",
                when=before(release),
                to=f"{OURS}:is_unknown_device_available",
                advice=f"It needs accelerate {release}.",
            ),
            Attribute(
                f"{KINDS}.MULTI_{device.upper()}",
                when=before(release),
                value=f"MULTI_{device.upper()}",
                advice=f"It needs accelerate {release}.",
            ),
        )
    ),
    # It exports these only where DeepSpeed is installed, though they need none.
    *(
        Name(f"accelerate.utils:{name}", to=f"accelerate.utils.deepspeed:{name}")
        for name in ("DummyOptim", "DummyScheduler")
    ),
    Name("accelerate:PartialState", when=before("0.17"), advice="It needs accelerate 0.17."),
]

patch = table_of(
    "accelerate",
    releases("accelerate", since="0.5.1", open_through=NEWEST, untested_since="0"),
    ROWS,
    default_since="0.7.0",
)
