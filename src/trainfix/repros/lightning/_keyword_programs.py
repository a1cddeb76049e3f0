"""Programs that give Trainer and its callbacks the keywords of other releases."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from trainfix.repros.kit.reproducer import Rank
from trainfix.repros.lightning._programs import Programs, named, rows

IDLE: dict[
    str, dict[str, Any]
] = {  # by the last release that took them: values that ask for nothing
    "1.9": {
        "tpu_cores": None,
        "ipus": None,
        "auto_select_gpus": False,
        "move_metrics_to_cpu": False,
        "multiple_trainloader_mode": "max_size_cycle",
        "amp_backend": "native",
        "amp_level": None,
    },
    "1.7": {"weights_save_path": None},
    "1.6": {
        "process_position": 0,
        "flush_logs_every_n_steps": 7,
        "log_gpu_memory": None,
        "prepare_data_per_node": True,
        "stochastic_weight_avg": False,
    },
    "1.4": {
        "truncated_bptt_steps": None,
        "automatic_optimization": None,
        "log_save_interval": 7,
        "use_amp": False,
    },
    "newer": {"inference_mode": True, "barebones": False},
}


def keys(*names: str) -> list[str]:
    return [f"Trainer({name}{'' if '=' in name else '='})" for name in names]


def strategy_of(trainer: Any) -> Any:
    return getattr(trainer, "strategy", None) or trainer.training_type_plugin


def ranks_of(trainer: Any) -> tuple[int, bool]:
    """How many there are, and whether they are spawned."""
    strategy = strategy_of(trainer)
    how = f"{type(strategy).__name__} {type(getattr(strategy, '_launcher', None)).__name__}"
    return len(strategy.parallel_devices), "Spawn" in how or "MultiProcessing" in how


def devices(pl: Programs) -> None:
    @pl.of(*keys("gpus"), gives=(3.0, True, True))
    def gpus(rank: Rank) -> Any:
        model, trainer = pl.model()().eval(), pl.trainer(rank, gpus=int(rank.device != "cpu"))
        trainer.fit(model, rows())
        is_placed = strategy_of(trainer).root_device == torch.device(rank.device)
        return model.weight.item(), is_placed, model.training

    @pl.of(*keys("num_processes"), gives=(2, True))
    def processes(rank: Rank) -> Any:
        with mock.patch.dict(os.environ):
            os.environ.pop("LOCAL_RANK", None)  # as if no launcher had started it
            return ranks_of(pl.trainer(rank, num_processes=2))

    @pl.of(*keys('accelerator="ddp"', "num_processes"), gives=(2, False))
    def strategy_as_accelerator(rank: Rank) -> Any:
        return ranks_of(pl.trainer(rank, accelerator="ddp", num_processes=2))

    @pl.of(*keys("distributed_backend"), gives=(2, False))
    def backend(rank: Rank) -> Any:
        return ranks_of(pl.trainer(rank, distributed_backend="ddp", num_processes=2))

    @pl.of(*keys("plugins=DDPPlugin()"), gives=True, where=pl.since("1.6"))
    def strategy_as_plugin(rank: Rank) -> Any:
        ddp = pl("strategies").DDPStrategy(find_unused_parameters=False)
        trainer = pl.trainer(rank, accelerator="cpu", devices=2, plugins=ddp)
        return trainer.strategy is ddp and ddp._ddp_kwargs == {"find_unused_parameters": False}

    @pl.of(*keys("accelerator=None", "devices=None", "strategy=None"), gives="cpu")
    def nothing_chosen(rank: Rank) -> Any:
        trainer = pl.trainer(rank, accelerator=None, devices=None, strategy=None)
        return strategy_of(trainer).root_device.type

    @pl.of(*keys('strategy="dp"'), gives="cpu")
    def data_parallel_on_one_device(rank: Rank) -> Any:
        trainer = pl.trainer(rank, accelerator="cpu", strategy="dp")
        return strategy_of(trainer).root_device.type

    @pl.of(*keys('strategy="ddp_sharded"'), is_refused=True, where=pl.since("1.9"))
    def sharded(rank: Rank) -> Any:
        trainer = pl.trainer(rank, accelerator="cpu", devices=2, strategy="ddp_sharded")
        return "Sharded" in type(trainer.strategy).__name__

    @pl.of(*keys('strategy="auto"'), gives=(2, False))
    def automatic_strategy(rank: Rank) -> Any:
        return ranks_of(pl.trainer(rank, accelerator="cpu", devices=2, strategy="auto"))

    @pl.of(*keys('strategy="ddp_find_unused_parameters_true"'), gives=((2, False), True))
    def finding_unused(rank: Rank) -> Any:
        name = "ddp_find_unused_parameters_true"
        trainer = pl.trainer(rank, accelerator="cpu", devices=2, strategy=name)
        return ranks_of(trainer), strategy_of(trainer)._ddp_kwargs.get(
            "find_unused_parameters", True
        )

    def replaces_sampler(name: str, rank: Rank) -> Any:
        trainer = pl.trainer(rank, **{name: False})
        flags = vars(trainer._accelerator_connector)
        return flags.get("replace_sampler_ddp", flags.get("use_distributed_sampler"))

    for name in ("replace_sampler_ddp", "use_distributed_sampler"):
        pl.of(*keys(name), gives=False)(named(name, replaces_sampler, name))

    @pl.of(*keys('precision="16-mixed"'), gives=["torch.float64", "torch.bfloat16"])
    def precision(rank: Rank) -> Any:
        class Multiplying(pl.model()):  # type: ignore[misc]
            def training_step(self, batch: Any, batch_idx: int) -> Any:
                product = self.weight.view(1, 1) @ self.weight.view(1, 1)
                types.append(str(product.dtype))
                return product.sum()

        types: list[str] = []
        for name in ("64-true", "bf16-mixed"):
            pl.trainer(rank, accelerator="cpu", precision=name).fit(Multiplying(), rows(1))
        return types


def training(pl: Programs) -> None:
    def with_idle(options: dict[str, Any], rank: Rank) -> float:
        return pl.weight(rank, **options)

    for release, options in IDLE.items():
        pl.of(*keys(*options), gives=3.0)(named(f"idle_in_{release}", with_idle, options))

    @pl.of(
        *keys("resume_from_checkpoint"), "Trainer.resume_from_checkpoint", gives=(True, 6.0, 6.0)
    )
    def resume(rank: Rank) -> Any:
        path, model = rank.scratch / "first.ckpt", pl.model()()
        first = pl.on_device(rank)
        first.fit(pl.model()(), rows())
        first.save_checkpoint(path)
        trainer = pl.on_device(rank, max_epochs=2, resume_from_checkpoint=str(path))
        is_known = str(trainer.resume_from_checkpoint) == str(path)
        trainer.fit(model, rows())
        resumed = model.weight.item()
        trainer.test(model, rows(), verbose=False)  # it must not load the checkpoint again
        return is_known, resumed, model.weight.item()

    @pl.of(
        *keys("resume_from_checkpoint"),
        "Trainer.resume_from_checkpoint",
        gives=6.0,
        where=pl.since("1.9"),
    )
    def resume_seen_by_a_hook(rank: Rank) -> Any:
        class Initializing(pl.model()):  # type: ignore[misc]
            def on_fit_start(self) -> None:
                if self.trainer.resume_from_checkpoint is None:
                    self.weight.data.zero_()

        path, first = str(rank.scratch / "seen.ckpt"), pl.on_device(rank)
        first.fit(pl.model()(), rows())
        first.save_checkpoint(path)
        return pl.weight(rank, Initializing(), max_epochs=2, resume_from_checkpoint=path)

    @pl.of(*keys("track_grad_norm"), gives=2.0, where=pl.since("1.6"))
    def gradient_norms(rank: Rank) -> Any:
        trainer = pl.on_device(rank, track_grad_norm=2)
        trainer.fit(pl.model()(), rows())
        return float(trainer.callback_metrics["grad_2.0_norm_total_step"])

    @pl.of(*keys("accumulate_grad_batches={0: 2}"), gives=4.5)
    def accumulation(rank: Rank) -> Any:
        return pl.weight(rank, max_epochs=2, accumulate_grad_batches={0: 1, 1: 2})

    @pl.of(*keys("max_steps=None"), gives=3.0)
    def no_limit(rank: Rank) -> Any:
        return pl.weight(rank, max_steps=None)

    @pl.of(*keys("terminate_on_nan"), gives=(3.0, True))
    def finite(rank: Rank) -> Any:
        healthy, model = pl.weight(rank, terminate_on_nan=True), pl.model()()
        model.weight.data.fill_(math.nan)
        trainer = pl.on_device(rank, terminate_on_nan=True)
        try:
            trainer.fit(model, rows())
        except ValueError:
            return healthy, True
        return healthy, False

    @pl.of(*keys("reload_dataloaders_every_epoch"), gives=1)
    def reloading(rank: Rank) -> Any:
        return pl.trainer(
            rank, reload_dataloaders_every_epoch=True
        ).reload_dataloaders_every_n_epochs

    @pl.of(
        "Trainer.fit(train_dataloader=)",
        "Trainer.validate(val_dataloaders=)",
        "Trainer.test(test_dataloaders=)",
        gives=(3.0, 2.0, 1.0),
    )
    def loaders(rank: Rank) -> Any:
        model, trainer = pl.model()(), pl.on_device(rank)
        trainer.fit(model, train_dataloader=rows())
        (validated,) = trainer.validate(model, val_dataloaders=rows(3), verbose=False)
        (tested,) = trainer.test(model, test_dataloaders=rows(1), verbose=False)
        return model.weight.item(), validated["row"], tested["row"]

    first = {
        "gradient_clip": 0.5,
        "max_nb_epochs": 4,
        "min_nb_epochs": 3,
        "nb_sanity_val_steps": 5,
        "row_log_interval": 6,
        "show_progress_bar": False,
        "train_percent_check": 1,
        "val_percent_check": 0.5,
        "test_percent_check": 0.25,
    }

    @pl.of(*keys(*first, "default_save_path"), gives="0.5 4 3 5 6 None 1.0 0.5 0.25 runs")
    def first_names(rank: Rank) -> Any:
        usual = ("default_root_dir", "num_sanity_val_steps", "max_epochs", "enable_progress_bar")
        made = pl.trainer(rank, *usual, default_save_path=str(rank.scratch / "runs"), **first)
        return (
            f"{made.gradient_clip_val} {made.max_epochs} {made.min_epochs} "
            f"{made.num_sanity_val_steps} {made.log_every_n_steps} {made.progress_bar_callback} "
            f"{made.limit_train_batches} {made.limit_val_batches} {made.limit_test_batches} "
            f"{Path(made.default_root_dir).name}"
        )


def callbacks(pl: Programs) -> None:
    @pl.of(*keys("checkpoint_callback"), gives=[0, 1])
    def checkpointing(rank: Rank) -> Any:
        made = [
            pl.trainer(rank, "enable_checkpointing", checkpoint_callback=on) for on in (False, True)
        ]
        return [len(trainer.checkpoint_callbacks) for trainer in made]

    @pl.of(*keys("progress_bar_refresh_rate"), gives=[None, 7])
    def progress_bar(rank: Rank) -> Any:
        made = [
            pl.trainer(rank, "enable_progress_bar", progress_bar_refresh_rate=n) for n in (0, 7)
        ]
        return [getattr(trainer.progress_bar_callback, "refresh_rate", None) for trainer in made]

    @pl.of(*keys("weights_summary"), gives=[[], [1], [-1]])
    def summary(rank: Rank) -> Any:
        modes = (None, "top", "full")
        made = [pl.trainer(rank, "enable_model_summary", weights_summary=mode) for mode in modes]
        return [[c._max_depth for c in t.callbacks if hasattr(c, "_max_depth")] for t in made]

    @pl.of(*keys("early_stop_callback"), gives=True)
    def early_stopping(rank: Rank) -> Any:
        callback = pl("callbacks").EarlyStopping("row")
        return pl.trainer(rank, early_stop_callback=callback).early_stopping_callback is callback

    def period(name: str, rank: Rank) -> Any:
        return pl("callbacks").ModelCheckpoint(**{name: 3}).every_n_epochs

    for name in ("period", "every_n_val_epochs"):
        pl.of(f"ModelCheckpoint({name}=)", gives=3)(named(name, period, name))

    @pl.of("ModelCheckpoint(filepath=)", "ModelCheckpoint(prefix=)", gives=("runs", "{epoch}"))
    def path(rank: Rank) -> Any:
        template = str(rank.scratch / "runs" / "{epoch}")
        callback = pl("callbacks").ModelCheckpoint(filepath=template, monitor="row", prefix="")
        return Path(callback.dirpath).name, callback.filename

    @pl.of("ModelCheckpoint(enable_version_counter=)", gives="row")
    def version_counter(rank: Rank) -> Any:
        return pl("callbacks").ModelCheckpoint(monitor="row", enable_version_counter=True).monitor

    @pl.of('ModelCheckpoint(mode="auto")', gives=["min", "min"])
    def automatic_mode(rank: Rank) -> Any:
        kinds = (pl("callbacks").ModelCheckpoint, pl("callbacks").EarlyStopping)
        return [kind(monitor="loss", mode="auto").mode for kind in kinds]
