"""Compare DPO's log-probabilities in a batch with those of each row alone, in plain PyTorch."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import language
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.trl._trainers import new_trainer

LENGTH = 8
SHORT = {"prompt": "b c", "chosen": " d d", "rejected": " a f e"}
LONG = {"prompt": "a b c d e f a b c d", "chosen": " c d", "rejected": " e f a b"}
LONG_ANSWER = {"prompt": "a b", "chosen": " c d e f a b c d e", "rejected": " e"}
# Where `concatenated_forward` joins prompts and answers, and where it heeds `truncation_mode`.
JOINS = releases("trl", since="0.12", fixed="0.29")
HEEDS_MODE = releases("trl", since="0.14", fixed="0.18")


def prepare() -> None:
    for module in ("trl.trainer.dpo_trainer", "transformers.models.llama.modeling_llama"):
        importlib.import_module(module)


repro = Reproducer(prepare)


def in_batch(rank: Rank, rows: list[dict[str, str]], mode: str = "keep_end") -> Any:
    options = {"max_length": LENGTH, "truncation_mode": mode}
    models = {"model": language.llama(), "ref_model": language.llama()}
    trainer = new_trainer(rank, "DPO", rows, language.tokenizer("<p>"), options, **models)
    output = trainer.concatenated_forward(
        trainer.model, trainer.data_collator(list(trainer.train_dataset))
    )
    return {side: output[f"{side}_logps"].detach() for side in ("chosen", "rejected")}


def alone(row: dict[str, str], side: str) -> torch.Tensor:
    tokenizer = language.tokenizer("<p>")
    answer = [*tokenizer(row[side])["input_ids"], tokenizer.eos_token_id]
    ids = torch.tensor((tokenizer(row["prompt"])["input_ids"] + answer)[-LENGTH:])
    scores = language.llama()(input_ids=ids[None]).logits[0, :-1].log_softmax(-1)
    total: torch.Tensor = scores.gather(1, ids[1:, None])[-len(answer) :].sum()
    return total.detach()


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
