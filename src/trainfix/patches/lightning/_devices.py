"""Rows for the keywords that choose a Trainer's devices, strategy and precision."""

from __future__ import annotations

import functools
from typing import Any

from trainfix.core.edges import Edge
from trainfix.core.gate import releases
from trainfix.patches._changes import Call, Keyword, Row
from trainfix.patches._changes.row import resolve
from trainfix.patches.lightning._package import Package
from trainfix.patches.lightning._rows import Value, before, misconfiguration, since

NO_GPUS: tuple[object, ...] = (None, 0, "0", [])
STRATEGIES = ("ddp", "ddp_spawn", "ddp_cpu", "dp")  # as `accelerator` once took them
DROPPED = ("ddp_sharded", "ddp_sharded_spawn", "fsdp_native", "ddp_fully_sharded", "horovod")
FINDING_UNUSED = ("ddp_find_unused_parameters_true", "ddp_spawn_find_unused_parameters_true")
PRECISIONS = {"16-mixed": 16, "bf16-mixed": "bf16", "32-true": 32, "64-true": 64}
# For an unknown strategy. It only tells which handlers count, so either side suits a git build.
RAISES_KEY_ERROR = releases("pytorch_lightning", since=Edge("1.6"), fixed=Edge("1.9"))
BAD_ACCELERATOR = ("builtins:ValueError", "You selected an invalid accelerator name")


def _bad_strategy(*values: object) -> tuple[str, ...]:
    return ("builtins:ValueError", *(f"invalid strategy name: `strategy={v!r}`" for v in values))


def _unknown_to_lightning_1(*names: str) -> tuple[Any, ...]:
    return (
        lambda: KeyError if RAISES_KEY_ERROR.covers_installed() else ValueError,
        *(
            f"{name!r} {end}"
            for name in names
            for end in ("is not a valid", "not found in registry")
        ),
        *_bad_strategy(*names)[1:],
    )


def _keep_ddp_as_it_was(call: Call) -> None:
    """Lightning 1 looked for unused parameters, and spawned its ranks unless told otherwise."""

    def restore(result: None) -> None:
        strategy = call.owner.strategy
        getattr(strategy, "_ddp_kwargs", {}).setdefault("find_unused_parameters", True)
        if not call.has("strategy") and getattr(strategy, "_start_method", None) == "popen":
            is_launched = strategy.cluster_environment.creates_processes_externally
            if strategy.num_nodes == 1 and not is_launched:
                strategy._start_method = "spawn"
                strategy._configure_launcher()

    call.afterwards.append(restore)


def _default_to(call: Call, accelerator: str) -> None:
    if not call.has("accelerator") or call.get("accelerator") is None:
        call.set("accelerator", accelerator)
    _keep_ddp_as_it_was(call)


def _count(devices: object) -> int | None:
    """None if it depends on the machine."""
    if isinstance(devices, str) and "," in devices:
        return len(devices.strip(", ").split(","))
    if isinstance(devices, (list, tuple)):
        return len(devices)
    return int(str(devices)) if str(devices).isdigit() else None


def _use_gpus(call: Call, gpus: object) -> None:
    _default_to(call, "cpu" if gpus in NO_GPUS else "cuda")
    if gpus not in NO_GPUS:
        call.set("devices", gpus)


def _use_processes(call: Call, count: int) -> None:
    if call.kwargs.get("gpus") in NO_GPUS:
        _default_to(call, "cpu")
        call.give("devices", count)
    elif count != 1:
        call.refuse()


def _select_gpus(package: Package, call: Call, selects: bool) -> None:
    devices = call.get("devices")
    if isinstance(devices, int) and call.get("accelerator") in ("gpu", "cuda"):
        find = resolve(f"{package.trainer}.accelerators:find_usable_cuda_devices")
        call.set("devices", find(devices))


def _use_strategy(call: Call, name: str) -> None:
    if name not in STRATEGIES:
        call.refuse()
    is_on_cpu = name == "ddp_cpu"
    if is_on_cpu:
        call.kwargs.pop("gpus", None)
    if is_on_cpu or not call.has("accelerator"):
        call.set("accelerator", "cpu" if is_on_cpu else None)
    if not call.kwargs.get("plugins") or not any(map(_is_strategy, _listed(call.get("plugins")))):
        call.give("strategy", "ddp_spawn" if is_on_cpu else name)
    _keep_ddp_as_it_was(call)


def _listed(plugins: Any) -> list[Any]:
    return list(plugins) if isinstance(plugins, (list, tuple)) else [plugins]


def _is_strategy(plugin: object) -> bool:
    return any(kind.__name__ == "Strategy" for kind in type(plugin).__mro__)


def _move_strategy(call: Call, plugins: Any) -> None:
    strategy, *others = sorted(_listed(plugins), key=_is_strategy, reverse=True)
    call.give("strategy", strategy)
    call.set("plugins", others or None)
    _keep_ddp_as_it_was(call)


def _without_data_parallel(call: Call, strategy: str) -> None:
    """On one device it did nothing."""
    is_one_cpu = call.get("accelerator") == "cpu" and call.get("devices") == "auto"
    if not is_one_cpu and _count(call.get("devices")) != 1:
        call.refuse()


def _choose_strategy(call: Call, auto: str) -> None:
    if (_count(call.get("devices")) or 1) > 1:
        call.set("strategy", "ddp_find_unused_parameters_false")


def _older_precision(call: Call, precision: str) -> None:
    if precision not in PRECISIONS:
        call.refuse()
    call.set("precision", PRECISIONS[precision])


def _unless_apex_is_used(call: Call, backend: str) -> None:
    if str(call.get("precision")) not in ("None", "32"):
        call.refuse()


def rows(package: Package) -> list[Row]:
    """In this order: a row leaves `accelerator` and `strategy` for those after it."""
    init, two = f"{package.trainer}:Trainer.__init__", since(package, "2.0")
    keyword = functools.partial(Keyword, of=init, when=two)
    value = functools.partial(Value, of=init, when=two)
    return [
        value(
            "accelerator",
            '"ddp"',
            when=since(package, "1.7"),
            among=STRATEGIES,
            error=BAD_ACCELERATOR,
            convert=_use_strategy,
            advice="Give it as `strategy`.",
        ),
        keyword(
            "distributed_backend",
            when=None,
            harmless=[None],
            convert=_use_strategy,
            advice="Give it as `strategy`.",
        ),
        value(
            "plugins",
            "DDPPlugin()",
            when=since(package, "1.7"),
            among=lambda plugins: any(map(_is_strategy, _listed(plugins))),
            error=(misconfiguration(package), "Found invalid type for plugin"),
            convert=_move_strategy,
            advice="Give it as `strategy`.",
        ),
        keyword("tpu_cores", harmless=[None], advice='Write `accelerator="tpu", devices=...`.'),
        keyword("ipus", harmless=[None], advice="IPUs need the package lightning-graphcore."),
        keyword(
            "num_processes",
            harmless=[None, 0],
            convert=_use_processes,
            advice='Write `accelerator="cpu", devices=...`.',
        ),
        keyword(
            "gpus",
            convert=_use_gpus,
            keep=True,
            advice='Write `accelerator="gpu", devices=...`, or `accelerator="cpu"` for none.',
        ),
        keyword(
            "auto_select_gpus",
            harmless=[None, False],
            convert=functools.partial(_select_gpus, package),
            advice="Write `devices=find_usable_cuda_devices(count)`.",
        ),
        value(
            "accelerator",
            "None",
            among=(None,),
            error=("builtins:ValueError", "invalid accelerator name: `accelerator=None`"),
            convert=lambda call, none: _default_to(call, "cpu"),
            advice='Write `accelerator="cpu"`, or "auto" for the GPUs.',
        ),
        value(
            "devices",
            "None",
            among=(None,),
            error=("builtins:TypeError", "`devices` selected with `CPUAccelerator` should be"),
            harmless=[None],
            advice='Write `devices="auto"`.',
        ),
        value(
            "strategy",
            "None",
            among=(None,),
            error=_bad_strategy(None),
            convert=lambda call, none: _keep_ddp_as_it_was(call),
            advice='Write `strategy="auto"`.',
        ),
        value(
            "strategy",
            '"dp"',
            among=("dp",),
            error=_bad_strategy("dp"),
            convert=_without_data_parallel,
            advice='Write `strategy="ddp"`, and divide the batch size by the number of devices.',
        ),
        value(
            "strategy",
            '"ddp_sharded"',
            among=DROPPED,
            error=_bad_strategy(*DROPPED),
            advice='Write `strategy="fsdp"` for a sharded model, and else "ddp".',
        ),
        value(
            "strategy",
            '"auto"',
            when=before(package, "1.9"),
            among=("auto",),
            error=_unknown_to_lightning_1("auto"),
            convert=_choose_strategy,
            advice='Leave `strategy` out for one device, and write "ddp" for several.',
        ),
        value(
            "strategy",
            f'"{FINDING_UNUSED[0]}"',
            when=before(package, "2.0"),
            among=FINDING_UNUSED,
            error=_unknown_to_lightning_1(*FINDING_UNUSED),
            convert=lambda call, name: call.set("strategy", name.partition("_find")[0]),
            advice='Write `strategy="ddp"`, which looks for unused parameters here.',
        ),
        keyword("replace_sampler_ddp", to="use_distributed_sampler"),
        keyword("use_distributed_sampler", when=before(package, "2.0"), to="replace_sampler_ddp"),
        value(
            "precision",
            '"16-mixed"',
            when=before(package, "2.0"),
            among=(*PRECISIONS, "16-true", "bf16-true"),
            error=(misconfiguration(package), "is invalid. Allowed precision values"),
            convert=_older_precision,
            advice='Write 16, "bf16", 32 or 64. Weights of 16 bits need Lightning 2.1.',
        ),
        keyword(
            "amp_backend",
            harmless=[None, "native"],
            convert=_unless_apex_is_used,
            advice="Leave `amp_backend` out: torch's own mixed precision has replaced Apex.",
        ),
        # Only Apex read it, which the row above refuses.
        keyword("amp_level", harmless=lambda level: True, advice="Leave `amp_level` out."),
        keyword("use_amp", when=None, harmless=[False], advice="Write `precision=16`."),
    ]
