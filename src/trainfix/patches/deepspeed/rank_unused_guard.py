from __future__ import annotations

import weakref
from typing import Any, Iterable

from trainfix.core.bug import Trait, occasional
from trainfix.core.declaration import CRASH, HANG, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._rank_guard import guard as shared
from trainfix.patches._rank_guard.difference import GATHERS, REDUCES
from trainfix.patches.deepspeed import _device
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._targets import (
    ENGINE,
    OLD_ZERO_2,
    ZERO_1_AND_2,
    ZERO_3,
    ZERO_3_COORDINATOR,
)
from trainfix.patches.deepspeed._zero import at_boundary, sharers_of, trained_groups, wrap_optimizer

GUARDS_ZERO_3 = releases("deepspeed", since=Edge("0.6.4"))
PRIVATE = "_DeepSpeedZeroOptimizer_Stage3__"
GATHER = f"{ZERO_3_COORDINATOR}._PartitionedParameterCoordinator__all_gather_params"
MICS_AVERAGE = "deepspeed.runtime.zero.mics:MiCS_Optimizer.allreduce_mics_shard_grads"
CURE = "set TRAINFIX_DEEPSPEED_ZERO2_RANK_UNUSED=1, which cures it at a cost in memory"
LEAF = "mark the module that chooses with deepspeed.utils.set_z3_leaf_modules"

patch = Patch(
    "deepspeed-rank-unused-guard",
    summary="ZeRO mixes up weights or gradients when the ranks use different layers",
    symptoms=[SILENT, HANG, CRASH],
    cause="ZeRO's collectives carry no names, so nothing notices that one rank sends another "
    "layer's weights or gradients than its peers.",
    fix="Compares what the ranks gather and reduce, under ZeRO-2, ZeRO-3 and ZeRO-1 with "
    "`overlap_comm`. If it differs they raise an error that names the parameters, before the "
    "optimizer steps.",
    affects=releases("deepspeed", since="0.4.2", open_through=NEWEST, untested_since="0"),
    meets=occasional("ZeRO, ranks on different layers", Trait.ZERO, Trait.RANKS),
    default_since="0.6.0",
    errors=[*shared.BACKEND_ERRORS, "Detected a disagreement on list contents"],
    unpatched=shared.UNPATCHED,
    limits=f"{shared.LIMITS} It guards ZeRO-3 from 0.6.4 on.",
    links=["https://github.com/deepspeedai/DeepSpeed/issues/2343"],
    fingerprint=Fingerprint(
        f"{ZERO_1_AND_2}.reduce_ready_partitions_and_remove_grads",
        f"{OLD_ZERO_2}.reduce_ready_partitions_and_remove_grads",
        digests=["d8fff3ef86c8", "f8bd4f159051", "8f423e570a88"],
    ),
)
patch.asks(GUARDS_ZERO_3)
guard = shared.Guard(patch)
_names: weakref.WeakKeyDictionary[Any, dict[int, str]] = weakref.WeakKeyDictionary()  # by param id
_zero3_names: dict[int, str] = {}  # by ds_id. DeepSpeed's own table holds only the latest model's


@patch.wrap(f"{ENGINE}._take_model_step")
def compare_the_ranks(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    is_zero_3 = self.zero_optimization_stage() == 3
    if GUARDS_ZERO_3.covers_installed() if is_zero_3 else _reduces_in_backward(self.optimizer):
        group = getattr(self, "seq_data_parallel_group", None) or self.data_parallel_group
        guard.check(group, _device.current(), LEAF if is_zero_3 else CURE)
    return original(self, *args, **kwargs)


@wrap_optimizer(patch, "reduce_ipg_grads")
def note_the_buckets(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if _reduces_in_backward(self):
        _note_buckets(self, args[0] if args else kwargs.get("comm_dtype"))
    with guard.naming_the_cause(CURE):
        return original(self, *args, **kwargs)


# That patch has a collective that only a rank with an unused layer makes.
@wrap_optimizer(patch, "reduce_gradients", outside=["deepspeed-zero1-overlap-unused"])
def note_what_waits(original: Original, self: Any, pipeline_parallel: bool = False) -> None:
    if self.overlap_comm:
        _note_buckets(self)
    with guard.naming_the_cause(CURE):
        original(self, pipeline_parallel)


def _reduces_in_backward(optimizer: Any) -> bool:
    """Plain ZeRO-1 does not, and `deepspeed-zero1-rank-unused` cures it."""
    return any(getattr(optimizer, flag, False) for flag in ("partition_gradients", "overlap_comm"))


def _note_buckets(optimizer: Any, dtype: Any = None) -> None:
    if hasattr(optimizer, "ipg_buckets"):  # one for each dtype, from 0.17.2
        dtypes = [dtype] if dtype else sorted(optimizer.ipg_buckets, key=str)
        buckets = [optimizer.ipg_buckets[dtype].params for dtype in dtypes]
    else:
        buckets = [optimizer.params_in_ipg_bucket]
    names = _names_in(optimizer)
    sharers = [sharers_of(optimizer, at) for at in range(len(trained_groups(optimizer)))]
    for bucket in buckets:
        by_sharers: dict[Any, list[str]] = {optimizer.dp_process_group: []}  # experts last
        for group, _, param_id in bucket:
            by_sharers.setdefault(sharers[group], []).append(names[param_id])
        for ranks, sent in by_sharers.items():
            guard.note(ranks, (REDUCES, sent), CURE)


def _names_in(optimizer: Any) -> dict[int, str]:
    if optimizer not in _names:
        from deepspeed.utils import debug

        known = getattr(optimizer, "param_names", debug.param_names)
        ids = {optimizer.get_param_id(p): p for group in trained_groups(optimizer) for p in group}
        _names[optimizer] = {
            at: known.get(patch_id, f"parameter {at}") for at, patch_id in ids.items()
        }
    return _names[optimizer]


@patch.wrap(f"{ENGINE}.__init__", when=GUARDS_ZERO_3)
def learn_the_names(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    for name, param in self.module.named_parameters():
        if hasattr(param, "ds_id"):
            _zero3_names[param.ds_id] = name


@patch.wrap(GATHER, when=GUARDS_ZERO_3, optional=True)
def note_the_gather(original: Original, self: Any, params: Any, *args: Any, **kwargs: Any) -> Any:
    by_group: dict[Any, list[Any]] = {}
    for param in sorted(params, key=_ds_id):
        if param.ds_status.name == "NOT_AVAILABLE":
            by_group.setdefault(_gathering_group(param), []).append(param)
    for group, absent in by_group.items():
        guard.note(group, (GATHERS, _named(absent)), LEAF)
    return original(self, params, *args, **kwargs)


@patch.wrap(f"{ZERO_3_COORDINATOR}.fetch_sub_module", when=GUARDS_ZERO_3, optional=True)
def explain_a_failed_gather(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    with guard.naming_the_cause(LEAF):
        return original(self, *args, **kwargs)


@patch.wrap(f"{ZERO_3}.{PRIVATE}reduce_and_partition_ipg_grads", when=GUARDS_ZERO_3, optional=True)
def note_the_reduction(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if hasattr(self, "ipg_buckets"):
        params = self.ipg_buckets[args[0] if args else kwargs["communication_data_type"]].params
    else:
        params = getattr(self, f"{PRIVATE}params_in_ipg_bucket", self.params_in_ipg_bucket)
    if params:
        # Only a bucket that is all-reduced whole is sent in the order in which it was filled.
        is_whole = hasattr(self, f"{PRIVATE}avg_scatter_contiguous_grads") and (
            self.contiguous_gradients and not self.reduce_scatter
        )
        sent = params if is_whole else sorted(params, key=_ds_id)
        guard.note(_sharding_group(params[0]), (REDUCES, _named(sent)), LEAF)
    with guard.naming_the_cause(LEAF):
        return original(self, *args, **kwargs)


@patch.wrap(MICS_AVERAGE, optional=True)
def note_the_replicas(original: Original, self: Any, params: Any, *args: Any, **kwargs: Any) -> Any:
    if params and at_boundary(self) and (params[0].comm.param_repli_size or 1) > 1:
        guard.note(params[0].comm.param_repli_group, (REDUCES, _named(params)), LEAF)
    return original(self, params, *args, **kwargs)


def _gathering_group(param: Any) -> Any:
    has_hpz_copy = getattr(param, "ds_secondary_tensor", None) is not None
    return param.ds_zero_param_process_group if has_hpz_copy else _sharding_group(param)


def _sharding_group(param: Any) -> Any:
    mics = getattr(param, "comm", None)
    return getattr(mics, "param_shard_group", param.ds_process_group)


def _ds_id(param: Any) -> int:
    return int(param.ds_id)


def _named(params: Iterable[Any]) -> list[str]:
    return [
        _zero3_names.get(parameter.ds_id) or f"parameter {parameter.ds_id}" for parameter in params
    ]
