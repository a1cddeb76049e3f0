"""Construct TRL's trainers alike on every release."""

from __future__ import annotations

import inspect
from typing import Any

from trainfix.repros.jobs.accelerate import stay_in_one_process
from trainfix.repros.kit.reproducer import Rank


def new_trainer(
    rank: Rank, kind: str, rows: Any, tokenizer: Any, options: dict[str, Any], **keywords: Any
) -> Any:
    """kind: "SFT", "DPO" and so on. The oldest releases take some `options` in the trainer."""
    import datasets
    import transformers
    import trl

    stay_in_one_process()
    trainer, config = getattr(trl, f"{kind}Trainer"), getattr(trl, f"{kind}Config", None)
    common: dict[str, Any] = {
        "use_cpu": True,
        "report_to": [],
        "bf16": False,
        "gradient_checkpointing": False,
    }
    if config is None:
        known = inspect.signature(transformers.TrainingArguments).parameters
        for name, value in options.items():
            (common if name in known else keywords)[name] = value
        args = transformers.TrainingArguments(str(rank.scratch), **common)
    else:
        args = config(str(rank.scratch), **common, **options)
    is_new = "processing_class" in inspect.signature(trainer.__init__).parameters
    keywords["processing_class" if is_new else "tokenizer"] = tokenizer
    return trainer(args=args, train_dataset=datasets.Dataset.from_list(rows), **keywords)
