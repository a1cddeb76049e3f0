"""Ranks use different layers under `fully_shard`. It is right to refuse, by name, before a step."""

from __future__ import annotations

from functools import partial
from typing import Callable

from trainfix.repros import routing
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.routing import ONE, OTHER, Routed
from trainfix.repros.torch import _fsdp2


def train(
    rank: Rank, make_model: Callable[[], Routed], each_layer: bool = False, replicas: int = 1
) -> str | None:
    model = make_model()
    steps: list[None] = []
    _fsdp2.shard(rank, [*(model.layers if each_layer else ()), model], replicas=replicas)
    rank.must_end_within(40)
    loop = partial(_fsdp2.train, rank, model, after_step=lambda: steps.append(None))
    if routing.is_refused(loop, lambda: len(steps), len(model.together)):
        return None
    return _fsdp2.require_plain_weights(rank, model, make_model())


repro = Reproducer(_fsdp2.prepare)
case = partial(_fsdp2.case, repro, when=releases("torch", since="2.6"))
case("a layer a rank")(partial(train, make_model=partial(Routed, [], ONE, OTHER)))
case("a rank skips a layer")(partial(train, make_model=partial(Routed, [], OTHER, (0, 3))))
case("a sharded layer a rank, after both ways")(
    partial(train, make_model=partial(Routed, [ONE, OTHER, ONE], ONE, OTHER), each_layer=True)
)
case("all go both ways together", healthy=True)(
    partial(train, make_model=partial(Routed, [ONE, OTHER], ONE, ONE))
)
