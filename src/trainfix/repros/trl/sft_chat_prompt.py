"""See which tokens SFTTrainer's batches hold the model to, for a prompt and its completion."""

from __future__ import annotations

import random
from typing import Any, Iterator

from trainfix.repros.jobs import language
from trainfix.repros.jobs.accelerate import stay_in_one_process
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.trl._trainers import new_trainer
from trainfix.repros.trl.sft_masks_eos import prepare

MASKS_PROMPTS = releases("trl", since="0.17")
RETURNS_MASKS = releases("trl", since="0.19", fixed="0.28")
TEMPLATE = "{% for turn in messages %}{{ turn['content'] }} <e> {% endfor %}"
repro = Reproducer(prepare)


def targets(rank: Rank, prompt: Any, completion: Any) -> list[int]:
    tokenizer = language.tokenizer("<p>", chat_template=TEMPLATE)
    rows = [{"prompt": prompt, "completion": completion}]
    trainer = new_trainer(rank, "SFT", rows, tokenizer, {}, model=language.llama())
    labels = next(iter(trainer.get_train_dataloader()))["labels"][0].tolist()
    return [label for label in labels if label != -100]


@repro.case("chat", when=MASKS_PROMPTS)
def chat(rank: Rank) -> None:
    prompt, answer = {"role": "user", "content": "a b c d"}, {"role": "assistant", "content": "e f"}
    got = targets(rank, [prompt], [answer])
    require(got[:3] == [6, 7, 1], f"the targets are {got}")


def streamed(rank: Rank, prompt: Any, completion: Any) -> list[Any]:
    """The first row's mask, and a draw that tells how often the stream was read."""
    import datasets
    import trl

    def rows() -> Iterator[dict[str, Any]]:
        random.random()
        yield {"prompt": prompt, "completion": completion}

    stay_in_one_process()
    options = {"use_cpu": True, "bf16": False, "report_to": [], "max_steps": 1}
    trainer = trl.SFTTrainer(
        language.llama(),
        trl.SFTConfig(str(rank.scratch), **options),
        train_dataset=datasets.Dataset.from_list([{"text": "a"}]),
        processing_class=language.tokenizer("<p>", chat_template=TEMPLATE),
    )
    stream = datasets.IterableDataset.from_generator(rows)
    random.seed(0)
    arguments = (trainer.processing_class, trainer.args, False, None, "train")
    row = next(iter(trainer._prepare_dataset(stream, *arguments)))
    return [row["completion_mask"], random.random()]


@repro.case("a stream of chats", when=RETURNS_MASKS)
def chat_stream(rank: Rank) -> None:
    prompt, answer = {"role": "user", "content": "a b c d"}, {"role": "assistant", "content": "e f"}
    mask = streamed(rank, [prompt], [answer])[0]
    require(mask == [0] * 5 + [1] * 3, f"the completion's mask is {mask}")


@repro.case("a stream of text that draws random numbers", healthy=True, when=RETURNS_MASKS)
def text_stream(rank: Rank) -> list[Any]:
    return streamed(rank, "a b c d", " e f <e>")


@repro.case("plain text", healthy=True, when=MASKS_PROMPTS)
def healthy(rank: Rank) -> list[int]:
    return targets(rank, "a b c d", " e f <e>")
