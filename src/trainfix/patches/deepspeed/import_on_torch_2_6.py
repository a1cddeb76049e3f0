from __future__ import annotations

import types
from typing import Iterator, List

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, Fingerprint, Patch, releases
from trainfix.patches._overrides import override_name

COLLECTIVES = "deepspeed.compile.custom_ops.tp_collectives"

patch = Patch(
    "deepspeed-import-on-torch-2-6",
    summary="`import deepspeed` fails on torch 2.4 to 2.6",
    symptoms=[CRASH],
    cause="A custom operator is annotated with `list[int]`, and those releases of torch know only "
    "`typing.List[int]`.",
    fix="Gives torch the new spelling while that one DeepSpeed module is imported.",
    affects=releases("deepspeed", since="0.19.6", fixed="0.19.7")
    & releases("torch", since="2.4", fixed="2.7"),
    meets=common("any import of deepspeed"),
    default_since="0.4.0",
    errors=["Parameter partition_sizes has unsupported type list[int]"],
    limits="trainfix must be on before `import deepspeed`.",
    fingerprint=Fingerprint(COLLECTIVES, digests=["7126221a9047"]),
)


@patch.around_import(COLLECTIVES)
def supply_the_spelling() -> Iterator[None]:
    from torch._library.infer_schema import SUPPORTED_PARAM_TYPES as known

    spelling = vars(types)["GenericAlias"](list, int)  # list[int], which Python 3.7 cannot write
    if spelling not in known:
        patch.trigger()
    with override_name(known, spelling, known[List[int]]):
        yield
