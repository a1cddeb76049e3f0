from __future__ import annotations

from typing import Any

import torch

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import llama, texts
from trainfix.repros.jobs.trainer import USUAL, add_case, checkpoint, new_trainer, prepare, trained
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(prepare)
ROWS = texts([5] * 8)
add_case(repro, "no grouping", USUAL, healthy=True)


def rows_seen(
    rank: Rank, resume_at: int | None = None, save_steps: int = 11, **methods: Any
) -> list[Any]:
    model, seen = llama(), []
    model.model.embed_tokens.register_forward_pre_hook(lambda _, ids: seen.append(ids[0].tolist()))
    # Old releases replay the earlier epochs' orders, which holds unless the model draws too.
    model.model.norm.register_forward_hook(
        lambda *args: args[-1] + 0 * torch.rand(1 + rank.number)[0]
    )
    job = trainer_job(order="by-length", ranks=rank.world_size)
    steps: dict[str, Any] = {"max_steps": 2 * len(ROWS), "save_steps": save_steps}
    trained(new_trainer(rank, job, model, ROWS, methods, **steps), checkpoint(rank, resume_at))
    return seen


@repro.case("a resume in the second epoch")
def resumed_inside(rank: Rank) -> None:
    unbroken = rows_seen(rank)
    require(unbroken[: len(ROWS)] != unbroken[len(ROWS) :], "both epochs have the same order")
    resumed = rows_seen(rank, 11)
    require(resumed == unbroken[11:], "the resumed run read other rows")


@repro.case("two ranks that draw unlike numbers", ranks=2)
def shares(rank: Rank) -> None:
    by_rank: list[Any] = [None, None]
    seen = rows_seen(rank, save_steps=100)
    torch.distributed.all_gather_object(by_rank, seen)
    every_row, half = sorted([row["input_ids"].tolist()] for row in ROWS), len(ROWS) // 2
    for first in range(0, len(seen), half):
        epoch = [row for share in by_rank for row in share[first : first + half]]
        require(sorted(epoch) == every_row, "the ranks' shares of an epoch overlap")


repro.case("no resume", healthy=True)(rows_seen)


def resume_twice(rank: Rank) -> None:
    unbroken, epoch = rows_seen(rank, save_steps=1), len(ROWS) // rank.world_size
    for step in (epoch, epoch + 2):  # the first resume writes the second one's checkpoint anew
        resumed = rows_seen(rank, step, 1)
        require(resumed == unbroken[step:], f"from step {step} it read other rows")


repro.case("a resume between epochs, and then within the next")(resume_twice)
repro.case("the same on two ranks", ranks=2)(resume_twice)


@repro.case("a callback seeds each epoch", healthy=True)
def seeded_by_the_script(rank: Rank) -> list[Any]:
    from transformers import Trainer, TrainerCallback

    generator = torch.Generator()

    class Seeding(TrainerCallback):
        def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            generator.manual_seed(int(state.epoch or 0))

    def sampler(*_: Any) -> Any:
        return torch.utils.data.SubsetRandomSampler(range(len(ROWS)), generator)

    def train(self: Any, **options: Any) -> Any:
        self.add_callback(Seeding)
        return Trainer.train(self, **options)

    own, epoch = {"_get_train_sampler": sampler, "train": train}, len(ROWS)
    unbroken = rows_seen(rank, None, epoch, **own)
    resumed = rows_seen(rank, epoch, epoch, **own)
    require(resumed == unbroken[epoch:], "the resumed run read other rows")
    return resumed
