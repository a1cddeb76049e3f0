"""sentence-transformers, with one data set and loss, and with several."""

from __future__ import annotations

import functools
from typing import Any, Callable, NamedTuple, Sequence

import datasets
import sentence_transformers as st
import torch
from sentence_transformers import losses
from torch.nn import functional

from tools.downstream.inside import steps
from trainfix.repros.jobs import language, texts
from trainfix.repros.jobs.job import Job
from trainfix.repros.kit.reproducer import Rank, require

SCALE = 20.0


def _ranking(similarities: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
    return -(SCALE * similarities).log_softmax(1).diag().mean()


def _squared_error(similarities: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    return (similarities.diag() - scores).square().mean()


def _cosent(similarities: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    scaled = SCALE * similarities.diag()
    gaps = (scaled[:, None] - scaled)[scores[:, None] < scores]
    return gaps.exp().sum().log1p()


class Loss(NamedTuple):
    build: Callable[[Any], Any]
    plainly: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # of cosines and scores
    is_scored: bool = False


LOSSES = {
    "ranking": Loss(losses.MultipleNegativesRankingLoss, _ranking),
    "cached": Loss(
        functools.partial(losses.CachedMultipleNegativesRankingLoss, mini_batch_size=1), _ranking
    ),
    "cosine": Loss(losses.CosineSimilarityLoss, _squared_error, is_scored=True),
    "CoSENT": Loss(losses.CoSENTLoss, _cosent, is_scored=True),
}
RECIPES = {
    " and ".join(names): names
    for names in (
        *([name] for name in LOSSES),
        *(["ranking", other] for other in ("CoSENT", "cached")),
        ["cosine", "cached"],
    )
}


def _score(number: int) -> float:
    return (1 + 5 * number % 16) / 17


def _sides(number: int) -> tuple[str, str]:
    row = steps.row(number)
    return row["prompt"] + row["rejected"], row["chosen"]


def _rows(loss: Loss, numbers: range) -> Any:
    columns: dict[str, Any] = dict(zip(("first", "second"), zip(*map(_sides, numbers))))
    if loss.is_scored:
        columns["score"] = [*map(_score, numbers)]
    return datasets.Dataset.from_dict(columns)


def _encoder() -> Any:
    dropouts = dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), 0.0)
    return language.build("BertModel", **language.TEXT, **dropouts)


def train(names: Sequence[str], job: Job, rank: Rank) -> str:
    encoder, folder = _encoder(), str(rank.scratch / "model")
    encoder.save_pretrained(folder)
    texts.tokenizer().save_pretrained(folder)
    model = st.SentenceTransformer(folder, device="cpu")
    seen: list[tuple[str, list[int]]] = []

    def record(name: str, _: Any, given: Any) -> None:
        seen.append((name, [*map(texts.number_of, given[0][0]["input_ids"].tolist())]))

    built, rows, count = {}, {}, steps.STEPS * job.accumulation * job.batch
    for place, name in enumerate(names):
        built[name] = LOSSES[name].build(model)
        built[name].register_forward_pre_hook(functools.partial(record, name))
        rows[name] = _rows(LOSSES[name], range(place, count, len(names)))
    st.SentenceTransformerTrainer(
        model=model,
        args=st.SentenceTransformerTrainingArguments(**steps.arguments(rank, job)),
        train_dataset=datasets.DatasetDict(rows) if len(names) > 1 else rows[names[0]],
        loss=built if len(names) > 1 else built[names[0]],
    ).train()
    numbers = sorted(number for _, batch in seen for number in batch)
    require(numbers == [*range(count)], f"it trained on the rows {numbers}")
    return steps.require_plain_steps(
        model[0].auto_model,
        encoder,
        job,
        seen,
        lambda step: torch.stack([_plain_loss(encoder, *batch) for batch in step]).mean(),
    )


def _plain_loss(encoder: Any, name: str, numbers: Sequence[int]) -> torch.Tensor:
    def embed(text: str) -> torch.Tensor:
        ids = torch.tensor([[texts.WORDS.index(word) for word in text.split()]])
        return functional.normalize(encoder(input_ids=ids).last_hidden_state[0].mean(0), dim=0)

    first, second = (torch.stack([*map(embed, side)]) for side in zip(*map(_sides, numbers)))
    return LOSSES[name].plainly(first @ second.T, torch.tensor([*map(_score, numbers)]))


repro = steps.reproducer(RECIPES, train, _encoder)
