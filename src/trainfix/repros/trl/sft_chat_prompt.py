"""See which tokens SFTTrainer's batches hold the model to, for a prompt and its completion."""

from __future__ import annotations

from typing import Any

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.transformers import _tiny
from trainfix.repros.trl._trainers import new_trainer
from trainfix.repros.trl.sft_masks_eos import prepare

MASKS_PROMPTS = releases("trl", since="0.17")
TEMPLATE = "{% for turn in messages %}{{ turn['content'] }} <e> {% endfor %}"
repro = Reproducer(prepare)


def targets(rank: Rank, prompt: Any, completion: Any) -> list[int]:
    tokenizer = _tiny.tokenizer("<p>", chat_template=TEMPLATE)
    rows = [{"prompt": prompt, "completion": completion}]
    trainer = new_trainer(rank, "SFT", rows, tokenizer, {}, model=_tiny.llama())
    labels = next(iter(trainer.get_train_dataloader()))["labels"][0].tolist()
    return [one for one in labels if one != -100]


@repro.case("chat", when=MASKS_PROMPTS)
def chat(rank: Rank) -> None:
    prompt, answer = {"role": "user", "content": "a b c d"}, {"role": "assistant", "content": "e f"}
    got = targets(rank, [prompt], [answer])
    require(got[:3] == [6, 7, 1], f"the targets are {got}")


@repro.case("plain text", healthy=True, when=MASKS_PROMPTS)
def healthy(rank: Rank) -> list[int]:
    return targets(rank, "a b c d", " e f <e>")
