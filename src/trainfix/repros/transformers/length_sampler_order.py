from __future__ import annotations

from typing import Any
from unittest import mock

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)
ROWS = whole.texts(whole.EVEN)
repro.case("no grouping", healthy=True)(whole.case(llama, ROWS, gradient_accumulation_steps=1))


def rows_seen(
    rank: Rank, resume: str | None = None, save_steps: int = 11, **more: Any
) -> list[Any]:
    from transformers import Trainer, TrainingArguments

    has_flag = "group_by_length" in TrainingArguments.__dataclass_fields__
    options: dict[str, Any] = {
        **(
            {"group_by_length": True}
            if has_flag
            else {"train_sampling_strategy": "group_by_length"}
        ),
        "gradient_accumulation_steps": 1,
        "max_steps": 2 * len(ROWS),
        "save_strategy": "steps",
        "save_steps": save_steps,
    }
    model, seen = llama(), []
    model.model.embed_tokens.register_forward_pre_hook(lambda _, ids: seen.append(ids[0].tolist()))
    # Old releases replay the earlier epochs' orders, which holds unless the model draws too.
    model.model.norm.register_forward_hook(
        lambda *args: args[-1] + 0 * torch.rand(1 + rank.number)[0]
    )
    methods = {"_get_train_sampler": more.get("sampler", Trainer._get_train_sampler)}
    trainer = whole.new_trainer(rank, model, ROWS, methods, **options)
    if "callback" in more:
        trainer.add_callback(more["callback"])
    trainer.train(resume_from_checkpoint=resume)
    return seen


@repro.case("a resume in the second epoch")
def resume(rank: Rank) -> None:
    unbroken = rows_seen(rank)
    require(unbroken[: len(ROWS)] != unbroken[len(ROWS) :], "both epochs have the same order")
    resumed = rows_seen(rank, str(rank.scratch / "run" / "checkpoint-11"))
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
        if rank.world_size > 1:
            torch.distributed.barrier()
        with mock.patch.object(training, "join_ranks"):  # they have joined
            resumed = rows_seen(rank, str(rank.scratch / "run" / f"checkpoint-{step}"), 1)
        require(resumed == unbroken[step:], f"from step {step} it read other rows")


repro.case("a resume between epochs, and then within the next")(resume_twice)
repro.case("the same on two ranks", ranks=2)(resume_twice)


@repro.case("a callback seeds each epoch", healthy=True)
def seeded_by_the_script(rank: Rank) -> list[Any]:
    from transformers import TrainerCallback

    generator = torch.Generator()

    class Seeding(TrainerCallback):
        def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            generator.manual_seed(int(state.epoch or 0))

    def sampler(*_: Any) -> Any:
        return torch.utils.data.SubsetRandomSampler(range(len(ROWS)), generator)

    own, epoch = {"sampler": sampler, "callback": Seeding}, len(ROWS)
    unbroken = rows_seen(rank, None, epoch, **own)
    resumed = rows_seen(rank, str(rank.scratch / "run" / f"checkpoint-{epoch}"), epoch, **own)
    require(resumed == unbroken[epoch:], "the resumed run read other rows")
    return resumed
