"""Options of optimizers, losses and DDP that an older torch does not have yet."""

from __future__ import annotations

from trainfix.patches._changes import ANY, Keyword, Row
from trainfix.patches.torch._rows import before

ADAMS = ["Adam", "AdamW"]
OTHERS = ["RMSprop", "Adagrad", "Adadelta", "Adamax", "ASGD", "Rprop"]
DDP = "torch.nn.parallel.distributed:DistributedDataParallel.__init__"


def constructors(*names: str) -> list[str]:
    return [f"torch.optim.{name.lower()}:{name}.__init__" for name in names]


def if_off(name: str, of: list[str], release: str, *, off: object = False) -> Keyword:
    advice = f"Any `{name}` but {off} needs torch {release}."
    return Keyword(name, of=of, when=before(release), harmless=[off], advice=advice)


def speed_only(name: str, of: list[str], release: str) -> Keyword:
    return Keyword(name, of=of, when=before(release), harmless=ANY)


ROWS: list[Row] = [
    speed_only("foreach", constructors(*ADAMS, "SGD", *OTHERS, "NAdam", "RAdam"), "1.12"),
    speed_only("fused", constructors(*ADAMS), "2.0"),
    speed_only("fused", constructors("SGD"), "2.3"),
    if_off("maximize", constructors(*ADAMS, "SGD"), "1.11"),
    if_off("maximize", constructors(*OTHERS), "1.13"),
    if_off("capturable", constructors(*ADAMS), "1.12"),
    if_off("differentiable", constructors(*ADAMS, "SGD", *OTHERS), "2.0"),
    if_off("label_smoothing", ["torch.nn.modules.loss:CrossEntropyLoss.__init__"], "1.10", off=0),
    if_off("static_graph", [DDP], "1.11"),
    if_off("device_id", ["torch.distributed.distributed_c10d:init_process_group"], "2.3", off=None),
]
