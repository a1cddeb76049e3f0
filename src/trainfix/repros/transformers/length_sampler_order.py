from __future__ import annotations

from typing import Any

import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)
ROWS = whole.texts(whole.EVEN)
repro.case("no grouping", healthy=True)(whole.case(llama, ROWS, gradient_accumulation_steps=1))


def rows_seen(rank: Rank, resume: str | None = None, save_steps: int = 11) -> list[Any]:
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
    methods = {"_get_train_sampler": Trainer._get_train_sampler}
    whole.new_trainer(rank, model, ROWS, methods, **options).train(resume_from_checkpoint=resume)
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
