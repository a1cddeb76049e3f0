"""Data loaders, and the loading of checkpoints."""

from __future__ import annotations

from typing import Any

from trainfix.patches._changes import ANY, Call, Keyword, Name, Row
from trainfix.patches._changes.stopping import would_stop
from trainfix.patches.torch._rows import STAND_INS, before

LOADER = "torch.utils.data.dataloader:DataLoader.__init__"


def is_the_other_default(call: Call, factor: Any) -> bool:
    """`prefetch_factor` went from 2 to None in 2.0, and each side refuses the other's default."""
    if "prefetch_factor" not in call.parameters:  # before 1.7
        return would_stop(TypeError)
    default, has_workers = call.parameters["prefetch_factor"].default, call.get("num_workers")
    if default is None:
        return factor == 2 and not has_workers
    return factor is None and (not has_workers or would_stop(TypeError))


def of_load(name: str, release: str, harmless: Any, advice: str = "") -> Keyword:
    """`torch.load` hands what it does not know to the unpickler, and a custom one may take it."""

    def reaches_pickle(call: Call, value: object) -> bool:
        unpickler = getattr(call.get("pickle_module"), "__name__", "pickle")
        return name not in call.parameters and unpickler in ("pickle", "dill")

    return Keyword(
        name,
        of="torch.serialization:load",
        when=before(release),
        harmless=harmless,
        refused=reaches_pickle,
        errors=[f"'{name}' is an invalid keyword argument"],
        advice=advice,
    )


ROWS: list[Row] = [
    Keyword(
        "prefetch_factor",
        of=LOADER,
        harmless=ANY,
        refused=is_the_other_default,
        raises=ValueError,
        errors=[
            "prefetch_factor option could only be specified in multiprocessing",
            "got an unexpected keyword argument 'prefetch_factor'",
        ],
    ),
    Keyword(
        "persistent_workers",
        of=LOADER,
        when=before("1.7"),
        harmless=[False],
        advice="Workers that outlive an epoch need torch 1.7.",
    ),
    Keyword(
        "pin_memory_device",
        of=LOADER,
        when=before("1.12"),
        harmless=["", "cuda"],
        advice="Pinning for another kind of device needs torch 1.12.",
    ),
    Name(
        "torch.utils.data:default_collate",
        when=before("1.11"),
        to="torch.utils.data.dataloader:default_collate",
    ),
    of_load("weights_only", "1.13", [False, None], "Loading only weights needs torch 1.13."),
    of_load("mmap", "2.1", ANY),
    *(
        Name(
            f"torch.serialization:{name}",
            when=before(release),
            to=f"{STAND_INS}.later:{name}",
            advice="Leave it out: this torch loads any class, unless it is asked for only weights.",
        )
        for name, release in {"add_safe_globals": "2.4", "safe_globals": "2.5"}.items()
    ),
    Keyword(
        "assign",
        of="torch.nn.modules.module:Module.load_state_dict",
        when=before("2.1"),
        harmless=[False],
        advice="Taking over the loaded tensors needs torch 2.1.",
    ),
]
