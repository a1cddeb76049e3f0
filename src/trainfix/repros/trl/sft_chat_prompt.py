"""See which tokens SFTTrainer's batches hold the model to, for a prompt and its completion."""

from __future__ import annotations

import random
from typing import Any, Iterator

from trainfix.repros.jobs import texts, trl
from trainfix.repros.kit.reproducer import Rank, releases, require
from trainfix.repros.trl.sft_masks_eos import targets_of

MASKS_PROMPTS = releases("trl", since="0.17")
RETURNS_MASKS = releases("trl", since="0.19", fixed="0.28")
PROMPT, ANSWER = texts.chat("a b c d", "e f")
repro = trl.reproducer("SFT")


def targets(rank: Rank, prompt: Any, completion: Any) -> list[int]:
    trainer = trl.new_trainer(rank, trl.SFT, [{"prompt": prompt, "completion": completion}])
    return targets_of(trainer)[0]


def streamed(rank: Rank, prompt: Any, completion: Any) -> list[Any]:
    """The first row's mask, and a draw that tells how often the stream was read."""
    import datasets

    def rows() -> Iterator[dict[str, Any]]:
        random.random()
        yield {"prompt": prompt, "completion": completion}

    trainer = trl.new_trainer(rank, trl.SFT, [{"text": "a"}], max_steps=1)
    stream = datasets.IterableDataset.from_generator(rows)
    random.seed(0)
    arguments = (trainer.processing_class, trainer.args, False, None, "train")
    row = next(iter(trainer._prepare_dataset(stream, *arguments)))
    return [row["completion_mask"], random.random()]


@repro.case("chat", when=MASKS_PROMPTS)
def chat(rank: Rank) -> None:
    got = targets(rank, [PROMPT], [ANSWER])
    require(got[:3] == [6, 7, 1], f"the targets are {got}")


@repro.case("a stream of chats", when=RETURNS_MASKS)
def chat_stream(rank: Rank) -> None:
    mask = streamed(rank, [PROMPT], [ANSWER])[0]
    require(mask == [0] * 5 + [1] * 3, f"the completion's mask is {mask}")


@repro.case("a stream of text that draws random numbers", healthy=True, when=RETURNS_MASKS)
def text_stream(rank: Rank) -> list[Any]:
    return streamed(rank, "a b c d", " e f <e>")


@repro.case("plain text", healthy=True, when=MASKS_PROMPTS)
def healthy(rank: Rank) -> list[int]:
    return targets(rank, "a b c d", " e f <e>")
