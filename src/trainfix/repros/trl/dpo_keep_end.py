"""Compare DPO's log-probabilities in a batch with those of each row alone, in plain PyTorch."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import objectives, texts, trl
from trainfix.repros.kit.reproducer import Rank, releases

LENGTH = 8
SHORT = {"prompt": "b c", "chosen": " d d", "rejected": " a f e"}
LONG = {"prompt": "a b c d e f a b c d", "chosen": " c d", "rejected": " e f a b"}
LONG_ANSWER = {"prompt": "a b", "chosen": " c d e f a b c d e", "rejected": " e"}
# Where `concatenated_forward` joins prompts and answers, and where it heeds `truncation_mode`.
JOINS = releases("trl", since="0.12", fixed="0.29")
HEEDS_MODE = releases("trl", since="0.14", fixed="0.18")
repro = trl.reproducer("DPO")


def in_batch(rank: Rank, rows: list[dict[str, str]], mode: str = "keep_end") -> Any:
    trainer = trl.new_trainer(rank, trl.DPO, rows, max_length=LENGTH, truncation_mode=mode)
    output = trainer.concatenated_forward(trainer.model, trl.batch_of(trainer))
    return {side: output[f"{side}_logps"].detach().cpu() for side in ("chosen", "rejected")}


def alone(row: dict[str, str], side: str) -> Any:
    prompt, answer = map(texts.tokenizer().encode, (row["prompt"], f"{row[side]} <e>"))
    kept = (prompt + answer)[-LENGTH:]
    first = max(len(kept) - len(answer), 1)
    return objectives.scores_from(trl.model_of(trl.DPO), kept, first).sum().detach()


def require_right(got: Any, rows: list[dict[str, str]]) -> None:
    want = {side: torch.stack([alone(row, side) for row in rows]) for side in got}
    training.require_close({side: got[side][: len(rows)] for side in got}, want, 1e-4)


@repro.case("a row that fits, beside a long one", when=JOINS)
def short_row(rank: Rank) -> None:
    require_right(in_batch(rank, [SHORT, LONG]), [SHORT])


@repro.case("long rows of several lengths", when=HEEDS_MODE)
def long_rows(rank: Rank) -> None:
    require_right(in_batch(rank, [LONG, LONG_ANSWER]), [LONG, LONG_ANSWER])


@repro.case("rows that fit, and keep_start", healthy=True, when=JOINS)
def healthy(rank: Rank) -> list[str]:
    runs = in_batch(rank, [SHORT]), in_batch(rank, [SHORT, LONG], "keep_start")
    return [training.digest(run) for run in runs]
