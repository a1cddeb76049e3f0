"""Programs whose hooks have the signatures of other releases."""

from __future__ import annotations

from types import FunctionType
from typing import Any

import torch

from trainfix.repros.kit.reproducer import Rank
from trainfix.repros.lightning._programs import Programs, named, rows

STEP = "def LightningModule.optimizer_step(epoch, batch_idx, optimizer, "
CLIPPING = (
    "def LightningModule.configure_gradient_clipping(optimizer, {}*, "
    "gradient_clip_val, gradient_clip_algorithm)"
)


def scheduled(pl: Programs) -> Any:
    class Scheduled(pl.model()):  # type: ignore[misc]
        def configure_optimizers(self) -> Any:
            optimizer = super().configure_optimizers()
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

    return Scheduled


def of_lightning_1(pl: Programs) -> None:
    @pl.of(
        "def LightningModule.lr_scheduler_step(scheduler, optimizer_idx, metric)",
        gives=(4.5, [0, 0]),
        where=pl.since("1.6"),
    )
    def old_scheduler_step(rank: Rank) -> Any:
        class Old(scheduled(pl)):  # type: ignore[misc]
            def lr_scheduler_step(self, scheduler: Any, optimizer_idx: int, metric: Any) -> None:
                self.seen.append(optimizer_idx)
                super().lr_scheduler_step(scheduler, optimizer_idx, metric)

        model = Old()
        return pl.weight(rank, model, max_epochs=2), model.seen

    @pl.of(
        f"{STEP}optimizer_idx, optimizer_closure, *, on_tpu, using_native_amp, using_lbfgs)",
        "def LightningModule.optimizer_zero_grad(epoch, batch_idx, optimizer, optimizer_idx)",
        "def LightningModule.backward(loss, optimizer, optimizer_idx)",
        CLIPPING.format("optimizer_idx, "),
        gives=(8.0, [(0, False, False, False), "zero 0", (1.0, 0), "clip 0"]),
    )
    def old_step(rank: Rank) -> Any:
        class Old(pl.model()):  # type: ignore[misc]
            def optimizer_step(
                self,
                epoch: int,
                batch_idx: int,
                optimizer: Any,
                optimizer_idx: int,
                closure: Any,
                on_tpu: bool,
                using_native_amp: bool,
                using_lbfgs: bool,
            ) -> None:
                self.seen: list[Any] = [(optimizer_idx, on_tpu, using_native_amp, using_lbfgs)]
                optimizer.step(closure=closure)

            def optimizer_zero_grad(
                self, epoch: int, batch_idx: int, optimizer: Any, index: int
            ) -> None:
                self.seen.append(f"zero {index}")
                super().optimizer_zero_grad(epoch, batch_idx, optimizer, index)

            def backward(self, loss: Any, optimizer: Any, optimizer_idx: int) -> None:
                self.seen.append((optimizer.defaults["lr"], optimizer_idx))
                (3 * loss).backward()

            def configure_gradient_clipping(
                self,
                optimizer: Any,
                optimizer_idx: int,
                gradient_clip_val: Any = None,
                gradient_clip_algorithm: Any = None,
            ) -> None:
                self.seen.append(f"clip {optimizer_idx}")
                self.weight.grad.clamp_(min=-gradient_clip_val)

        model = Old()
        return pl.weight(rank, model, gradient_clip_val=5), model.seen

    @pl.of(
        f"{STEP}optimizer_idx, optimizer_closure, *, on_tpu, using_lbfgs)",
        gives=1.5,
        where=pl.since("1.9"),
    )
    def step_of_1_9(rank: Rank) -> Any:
        class Old(pl.model()):  # type: ignore[misc]
            def optimizer_step(
                self,
                epoch: int,
                batch_idx: int,
                optimizer: Any,
                optimizer_idx: int,
                closure: Any,
                on_tpu: bool = False,
                using_lbfgs: bool = False,
            ) -> None:
                optimizer.param_groups[0]["lr"] = 0.5
                super().optimizer_step(epoch, batch_idx, optimizer, optimizer_idx, closure, on_tpu)

        return pl.weight(rank, Old())

    @pl.of(
        "def ModelHooks.on_before_optimizer_step(optimizer, optimizer_idx)",
        "def Callback.on_before_optimizer_step(trainer, pl_module, optimizer, opt_idx)",
        gives=["callback 1", "module 1", "callback 0", "module 0"],
    )
    def old_before_step(rank: Rank) -> Any:
        class Old(pl.model()):  # type: ignore[misc]
            automatic_optimization = False

            def configure_optimizers(self) -> Any:
                return [torch.optim.SGD(self.parameters(), lr=rate) for rate in (1, 2)]

            def training_step(self, batch: Any, batch_idx: int) -> None:
                self.optimizers()[1 - batch_idx].step()

            def on_before_optimizer_step(self, optimizer: Any, optimizer_idx: int) -> None:
                self.seen.append(f"module {optimizer_idx}")

        class Watching(pl().Callback):  # type: ignore[misc]
            def on_before_optimizer_step(
                self, trainer: Any, model: Any, optimizer: Any, index: int
            ) -> None:
                model.seen.append(f"callback {index}")

        model = Old()
        pl.weight(rank, model, callbacks=[Watching()])
        return model.seen

    @pl.of("def DataHooks.transfer_batch_to_device(batch, device)", gives=30.0)
    def transfer(rank: Rank) -> Any:
        class Old(pl.model()):  # type: ignore[misc]
            def transfer_batch_to_device(self, batch: Any, device: Any) -> Any:
                return 10 * batch.to(device)

        return pl.weight(rank, Old())

    def at_the_end(stage: str, rank: Rank) -> Any:
        def of_module(self: Any, outputs: Any) -> None:
            self.seen.append(outputs if stage == "predict" else "called")

        def of_callback(self: Any, trainer: Any, model: Any, outputs: Any) -> None:
            of_module(model, outputs)

        hook = f"on_{stage}_epoch_end"
        return run(pl, rank, stage, {hook: of_module}, {hook: of_callback})

    for stage, gives in (("train", "called"), ("predict", [[1.0, 2.0]])):
        keys = (
            f"def ModelHooks.on_{stage}_epoch_end(outputs)",
            f"def Callback.on_{stage}_epoch_end(trainer, pl_module, outputs)",
        )
        pl.of(*keys, gives=[gives] * 2)(named(f"end_of_{stage}", at_the_end, stage))


def of_lightning_2(pl: Programs) -> None:
    @pl.of(f"{STEP}optimizer_idx, optimizer_closure)", gives=3.0)
    def step_of_either(rank: Rank) -> Any:
        class Either(pl.model()):  # type: ignore[misc]
            def optimizer_step(
                self, epoch: int, batch_idx: int, optimizer: Any, fourth: Any, fifth: Any = None
            ) -> None:
                self.seen.append(callable(fourth))
                optimizer.step(closure=fifth or fourth)

        model = Either()
        weight = pl.weight(rank, model)
        return weight if model.seen == [pl.since("2.0").covers_installed()] * 2 else model.seen

    @pl.of(
        "def LightningModule.lr_scheduler_step(scheduler, metric)",
        gives=3.75,
        where=pl.since("1.6"),
    )
    def new_scheduler_step(rank: Rank) -> Any:
        class New(scheduled(pl)):  # type: ignore[misc]
            def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
                super().lr_scheduler_step(scheduler, metric)
                scheduler.step()

        return pl.weight(rank, New(), max_epochs=2)

    @pl.of(
        f"{STEP}optimizer_closure)",
        "def LightningModule.optimizer_zero_grad(epoch, batch_idx, optimizer)",
        CLIPPING.format(""),
        "def ModelHooks.on_before_optimizer_step(optimizer)",
        "def Callback.on_before_optimizer_step(trainer, pl_module, optimizer)",
        gives=(2.5, ["step", "zero", "callback", "module"]),
    )
    def new_step(rank: Rank) -> Any:
        class New(pl.model()):  # type: ignore[misc]
            def optimizer_step(
                self, epoch: int, batch_idx: int, optimizer: Any, closure: Any
            ) -> None:
                self.seen = ["step"]
                super().optimizer_step(epoch, batch_idx, optimizer, closure)

            def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: Any) -> None:
                self.seen.append("zero")
                optimizer.zero_grad()

            def on_before_optimizer_step(self, optimizer: Any) -> None:
                self.seen.append("module")

            def configure_gradient_clipping(
                self,
                optimizer: Any,
                gradient_clip_val: Any = None,
                gradient_clip_algorithm: Any = None,
            ) -> None:
                self.weight.grad.clamp_(min=-gradient_clip_val)

        class Watching(pl().Callback):  # type: ignore[misc]
            def on_before_optimizer_step(self, trainer: Any, model: Any, optimizer: Any) -> None:
                model.seen.append("callback")

        model = New()
        return pl.weight(rank, model, gradient_clip_val=1.5, callbacks=[Watching()]), model.seen


def _called(name: str, hook: Any) -> Any:
    """As `def` would name it, since Python's error does."""
    renamed = FunctionType(
        hook.__code__.replace(co_name=name), hook.__globals__, name, None, hook.__closure__
    )
    renamed.__qualname__ = name
    return renamed


def run(pl: Programs, rank: Rank, stage: str, of_module: Any, of_callback: Any) -> Any:
    """What these hooks saw in one run on the rows 1 and 2."""
    of_module, of_callback = (
        {name: _called(name, hook) for name, hook in hooks.items()}
        for hooks in (of_module, of_callback)
    )
    model = type("Hooked", (pl.model(),), of_module)()
    trainer = pl.on_device(rank, callbacks=[type("Watching", (pl().Callback,), of_callback)()])
    entry = {"train": "fit", "validation": "validate"}.get(stage, stage)
    getattr(trainer, entry)(
        model, rows(), **({"verbose": False} if stage in ("validation", "test") else {})
    )
    return model.seen


def of_batches(pl: Programs) -> None:
    def start(self: Any, batch: Any, batch_idx: int) -> None:
        self.seen.append(batch_idx + batch.item())

    def old_start(self: Any, batch: Any, batch_idx: int, dataloader_idx: int) -> None:
        start(self, batch, batch_idx + dataloader_idx)

    def with_the_loader(stage: str, rank: Rank) -> Any:
        of_module = (
            old_start,
            lambda self, outputs, batch, at, dataloader_idx: old_start(
                self, batch, at, dataloader_idx
            ),
        )
        of_callback = (
            lambda self, trainer, model, batch, at, dataloader_idx: old_start(
                model, batch, at, dataloader_idx
            ),
            lambda self, trainer, model, outputs, batch, at, dataloader_idx: old_start(
                model, batch, at, dataloader_idx
            ),
        )
        return hooked(stage, rank, of_module, of_callback)

    def without_it(stage: str, rank: Rank) -> Any:
        of_module = (start, lambda self, outputs, batch, at: start(self, batch, at))
        of_callback = (
            lambda self, trainer, model, batch, at: start(model, batch, at),
            lambda self, trainer, model, outputs, batch, at: start(model, batch, at),
        )
        return hooked(stage, rank, of_module, of_callback)

    def hooked(stage: str, rank: Rank, *owners: Any) -> Any:
        names = (f"on_{stage}_batch_start", f"on_{stage}_batch_end")
        return run(pl, rank, stage, *(dict(zip(names, hooks)) for hooks in owners))

    for stage in ("train", "validation", "test", "predict"):
        for program, last in ((with_the_loader, ", dataloader_idx"), (without_it, "")):
            keys = [
                f"def {base}.on_{stage}_batch_{end}({lead}{outputs}batch, batch_idx{last})"
                for base, lead in (("ModelHooks", ""), ("Callback", "trainer, pl_module, "))
                for end, outputs in (("start", ""), ("end", "outputs, "))
            ]
            if last or stage != "train":
                name = f"{stage}_{program.__name__}"
                pl.of(*keys, gives=[1.0] * 4 + [3.0] * 4)(named(name, program, stage))
