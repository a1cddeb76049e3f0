from __future__ import annotations

import contextlib
import weakref
from typing import Any

from trainfix.core.declaration import CRASH, HANG, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.errors import TrainfixError
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._ranks import agree, gather
from trainfix.patches.deepspeed._targets import OLD_ZERO_2, ZERO_1_AND_2, ZERO_3, ZERO_3_COORDINATOR
from trainfix.patches.deepspeed._zero import wrap_optimizer

EPILOGUE = "independent_gradient_partition_epilogue"
GUARDS_ZERO_3 = releases("deepspeed", since="0.6.4")
MOST_NAMES = 20

patch = Patch(
    "deepspeed-rank-unused-guard",
    summary="Raise on every rank, naming the parameters, when ZeRO's ranks use different layers",
    symptoms=[SILENT, HANG, CRASH],
    cause="ZeRO's collectives carry no names, so nothing notices that one rank sends another "
    "layer's weights or gradients than its peers.",
    fix="Compares what the ranks are about to send. If it differs they all raise, before the "
    "optimizer steps.",
    affects=releases("deepspeed", since="0.4.2", open_through=NEWEST, untested_since="0"),
    default=False,
    errors=["op.preamble.length <= op.nbytes", "Received data size doesn't match"],
    unpatched="ranks that used different layers exchanged the wrong tensors, or hung.",
    limits="It adds a small collective and a device sync for each bucket, and under ZeRO-3 for "
    "each module and each gradient. It guards ZeRO-3 from 0.6.4 on.",
    links=["https://github.com/deepspeedai/DeepSpeed/issues/2343"],
    fingerprint=Fingerprint(
        f"{ZERO_1_AND_2}.reduce_ready_partitions_and_remove_grads",
        f"{OLD_ZERO_2}.reduce_ready_partitions_and_remove_grads",
        digests=["d8fff3ef86c8", "f8bd4f159051", "8f423e570a88"],
    ),
)


class _RanksDiffer(Exception):
    """Unwinds a reduction, so that the backward pass can finish and name all that it used."""


class _Pass:
    def __init__(self) -> None:
        self.names: list[str] = []
        self.differs = False


_passes: weakref.WeakKeyDictionary[Any, _Pass] = weakref.WeakKeyDictionary()


# That patch keeps empty parameters out of the buckets, so the ranks may differ in those.
@wrap_optimizer(
    patch, "reduce_independent_p_g_buckets_and_remove_grads", inside=["deepspeed-zero-size-param"]
)
def note_the_order(original: Original, self: Any, param: Any, i: int) -> None:
    this = _passes.setdefault(self, _Pass())
    this.names.append(_name(self, param))
    if not this.differs:
        with contextlib.suppress(_RanksDiffer):
            original(self, param, i)


@wrap_optimizer(patch, "reduce_ipg_grads")
def compare_buckets(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    this = _passes.setdefault(self, _Pass())
    this.differs = this.differs or not agree(" ".join(this.names), self.dp_process_group)
    if this.differs:
        raise _RanksDiffer
    original(self, *args, **kwargs)


@wrap_optimizer(patch, EPILOGUE)
def report_the_difference(original: Original, self: Any) -> None:
    with contextlib.suppress(_RanksDiffer):
        original(self)
    this = _passes.pop(self, _Pass())
    if this.differs:
        difference = _difference(gather(this.names, self.dp_process_group))
        raise _error(difference, "turn on deepspeed-zero2-rank-unused")


@patch.wrap(f"{ZERO_3_COORDINATOR}.fetch_sub_module", when=GUARDS_ZERO_3, optional=True)
def compare_modules(
    original: Original, self: Any, current_submodule: Any, *args: Any, **kw: Any
) -> None:
    held = _zero3_names(current_submodule.parameters()) or type(current_submodule).__name__
    forward = kw.get("forward", all(args))  # not told before 0.10.0
    _require_same(f"{'runs' if forward else 'runs backward through'} {held}")
    original(self, current_submodule, *args, **kw)


@patch.wrap(f"{ZERO_3}.reduce_ready_partitions_and_remove_grads", when=GUARDS_ZERO_3, optional=True)
def compare_gradients(original: Original, self: Any, param: Any, *args: Any) -> None:
    _require_same(f"has a gradient for {_zero3_names([param])}")
    original(self, param, *args)


@patch.wrap(f"{ZERO_3}.{EPILOGUE}", when=GUARDS_ZERO_3, optional=True)
def compare_endings(original: Original, self: Any) -> None:
    _require_same("has finished its backward pass")
    original(self)


def _name(optimizer: Any, param: Any) -> str:
    from deepspeed.utils import debug

    return str(getattr(optimizer, "param_names", debug.param_names)[param])


def _zero3_names(params: Any) -> str:
    from deepspeed.utils.debug import debug_param2name

    return _some([debug_param2name(param) for param in params])


def _require_same(doing: str) -> None:
    from deepspeed.utils import groups

    group = groups._get_data_parallel_group()
    if not agree(doing, group):
        ranks: dict[str, list[int]] = {}
        for rank, each in enumerate(gather(doing, group)):
            ranks.setdefault(each, []).append(rank)
        difference = "; ".join(f"rank {some[0]} {each}" for each, some in ranks.items())
        raise _error(difference, "mark the module that chooses with set_z3_leaf_modules")


def _difference(orders: list[list[str]]) -> str:
    everywhere = set(orders[0]).intersection(*orders)
    partly = sorted({name for order in orders for name in order} - everywhere)
    if partly:
        return f"only some have a gradient for {_some(partly)}"
    moved = {name for names in zip(*orders) if len(set(names)) > 1 for name in names}
    return f"they reach {_some(sorted(moved))} in different orders"


def _some(names: list[str]) -> str:
    more = len(names) - MOST_NAMES
    return ", ".join(names[:MOST_NAMES]) + (f" and {more} more" if more > 0 else "")


def _error(difference: str, remedy: str) -> TrainfixError:
    patch.trigger()
    return TrainfixError(
        f"The ranks use different parameters, which ZeRO would mix up: {difference}. "
        f"Use the same layers in the same order on every rank, or {remedy}."
    )
