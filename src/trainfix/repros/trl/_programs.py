"""What the examples of TRL's table share. The tokens, from 0, are `<p> <e> a b c d e f`."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Sequence

from trainfix.patches.trl._places import before, since
from trainfix.patches.trl.changed_interface import patch
from trainfix.repros.changes import Examples
from trainfix.repros.jobs import language
from trainfix.repros.jobs import trainer as hf
from trainfix.repros.jobs import trl as driver
from trainfix.repros.kit.reproducer import Rank

examples = Examples(patch)
HAS_CONFIGS = since("0.9")
PAIRS = [{"prompt": "a b c", "chosen": " d e", "rejected": " f"}] * 2
ROWS: dict[str, list[Any]] = {
    "SFT": [{"input_ids": [2, 3], "attention_mask": [1, 1], "text": "a b"}] * 2,
    "KTO": [{"prompt": "a b c", "completion": " d", "label": label} for label in (True, False)],
    "GRPO": [{"prompt": "a b c"}] * 2,
    "Reward": [
        {
            **{f"input_ids_{side}": [2, 3] for side in ("chosen", "rejected")},
            **{f"attention_mask_{side}": [1, 1] for side in ("chosen", "rejected")},
            "chosen": "a b",
            "rejected": "a c",
        }
    ],
}


def add(program: Any, subject: Any, *keys: str, **example: Any) -> None:
    """An example that is one of a series."""
    named = functools.update_wrapper(functools.partial(program, subject), program)
    examples.of(*keys, **example)(named)


def tokenizer() -> Any:
    return language.tokenizer(bos_token="a")


def config(rank: Rank, method: str, **options: Any) -> Any:
    if method in ("GRPO", "KTO"):
        options["per_device_train_batch_size"] = 2
    if method == "GRPO":
        options["num_generations"] = 2
    return hf.arguments(rank, kind=driver.classes(method)[1], **options)


def plain(rank: Rank, **options: Any) -> Any:
    return hf.arguments(rank, **options)


def trainer(
    rank: Rank, method: str, args: Any = None, rows: Sequence[Any] | None = None, **keywords: Any
) -> Any:
    """Its tokenizer goes by this release's keyword, unless `keywords` has one."""
    import datasets

    kind = driver.classes(method)[0]
    head = "SequenceClassification" if method == "Reward" else "CausalLM"
    model = language.decoder(f"LlamaFor{head}", num_labels=1, pad_token_id=0)
    if method == "GRPO":
        model.config._name_or_path = str(rank.scratch)
        model.save_pretrained(rank.scratch)  # it loads the reference from there
        keywords["reward_funcs"] = lambda completions, **_: [0.0] * len(completions)
    if method in ("DPO", "KTO"):
        keywords.setdefault("ref_model", language.llama())
    if method == "SFT" and not rows and before("0.11").covers_installed():
        keywords["dataset_text_field"] = "text"  # it asks for one even of tokens
    if not {"tokenizer", "processing_class"} & keywords.keys():
        is_old = "tokenizer" in inspect.signature(kind.__init__).parameters
        keywords["tokenizer" if is_old else "processing_class"] = tokenizer()
    keywords.setdefault(
        "train_dataset", datasets.Dataset.from_list(rows or ROWS.get(method, PAIRS))
    )
    return kind(model=model, args=args or config(rank, method), **keywords)


def tokens_of(dataset: Any, column: str = "input_ids") -> list[list[int]]:
    return [[*map(int, row[column])] for row in dataset]
