"""Train a tiny GAN that has `optimizer_idx`, and hold it to plain PyTorch."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.lightning import _fitting
from trainfix.repros.lightning._programs import Library, rows

EPOCHS, ROWS, CLIP = 2, 3, 2.0


def networks() -> Any:
    torch.manual_seed(0)
    return torch.nn.ModuleList([torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)]).double()


def loss_of(both: Any, batch: Any, index: int) -> Any:
    """Each one reaches both networks."""
    generator, critic = both
    fake = critic(generator(batch))
    return (fake - 1).square().sum() if index == 0 else (fake.square() - critic(batch)).sum()


def optimizers_of(both: Any) -> Any:
    optimizers = [torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.5) for net in both]
    return optimizers, [torch.optim.lr_scheduler.ExponentialLR(optimizers[1], 0.5)]


def plainly() -> Any:
    both = networks()
    optimizers, (scheduler,) = optimizers_of(both)
    for _ in range(EPOCHS):
        for batch in rows(ROWS):
            for index, optimizer in enumerate(optimizers):
                optimizer.zero_grad()
                loss_of(both, batch, index).backward()
                torch.nn.utils.clip_grad_norm_(both[index].parameters(), CLIP)
                optimizer.step()
        scheduler.step()
    return both.state_dict()


def gan(pl: Library) -> Any:
    class Gan(pl().LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.both = networks()
            self.seen: list[Any] = []

        def configure_optimizers(self) -> Any:
            return optimizers_of(self.both)

        def training_step(self, batch: Any, batch_idx: int, optimizer_idx: int) -> Any:
            learning = [net.weight.requires_grad for net in self.both]
            return {"loss": loss_of(self.both, batch, optimizer_idx), "learning": learning}

        def on_train_batch_end(self, outputs: Any, *batch: Any) -> None:
            self.seen = [output["learning"] for output in outputs]

    return Gan


def in_turn(pl: Library, rank: Rank) -> None:
    model, trainer = gan(pl)().eval(), pl.on_device(rank, max_epochs=EPOCHS, gradient_clip_val=CLIP)
    trainer.fit(model, rows(ROWS))
    training.require_close(model.both.cpu().state_dict(), plainly(), 1e-9)
    require(model.training, "it trained in evaluation mode")
    require(model.seen == [[True, False], [False, True]], f"{model.seen} were learning")
    require(trainer.global_step == 2 * EPOCHS * ROWS, f"it counted {trainer.global_step} steps")


def with_frequencies(pl: Library, rank: Rank) -> None:
    """Lightning 2 would ignore them. So it is refused with the reason, or takes a step a batch."""

    class Alternating(gan(pl)):  # type: ignore[misc]
        def configure_optimizers(self) -> Any:
            return [{"optimizer": found, "frequency": 1} for found in optimizers_of(self.both)[0]]

        def on_train_batch_end(self, *args: Any) -> None:
            pass

    trainer = pl.on_device(rank)
    try:
        trainer.fit(Alternating(), rows(ROWS))
    except RuntimeError as error:
        if "older loop with an optimizer's `frequency`" not in str(error):
            raise
    else:
        require(trainer.global_step == ROWS, f"it took {trainer.global_step} steps")


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro, pl = _fitting.reproducer(package), Library(package)
    repro.case("two optimizers, with clipping and a scheduler")(partial(in_turn, pl))
    repro.case("optimizers with frequencies")(partial(with_frequencies, pl))
    repro.case("one optimizer", healthy=True)(partial(Library.weight, pl))
    return repro
