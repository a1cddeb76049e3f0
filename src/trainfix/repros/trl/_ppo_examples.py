"""Examples for PPO's rows."""

from __future__ import annotations

from typing import Any

from trainfix.patches.trl._ppo_rows import OLDER_OPTIONS, RENAMED
from trainfix.repros._imports import imported
from trainfix.repros.jobs import language
from trainfix.repros.jobs import trainer as hf
from trainfix.repros.kit.reproducer import Rank, releases
from trainfix.repros.trl._programs import ROWS, add, examples, tokenizer

VALUES = {**dict.fromkeys(OLDER_OPTIONS, 8), "model_name": "gpt2", "log_with": None}
FROM_0_14 = releases("trl", since="0.14", fixed="0.29")


def older_option(name: str, rank: Rank) -> Any:
    return getattr(imported("trl.PPOConfig")(**{name: VALUES[name]}), name)


for _name in OLDER_OPTIONS:
    _where = releases("trl", since="0.11", fixed="0.29")
    add(
        older_option,
        _name,
        f"PPOConfig({_name}=)",
        gives=VALUES[_name],
        where=_where,
        is_refused=True,
    )


@examples.of(*(f"PPOTrainer({name}=)" for name in RENAMED), gives=[True] * 4, where=FROM_0_14)
def renamed(rank: Rank) -> Any:
    import datasets

    settings = hf.settings_of(rank, hf.USUAL, num_sample_generations=0)
    given = {
        "config": imported("trl.PPOConfig")(**settings),
        "tokenizer": tokenizer(),
        "policy": language.llama(),
        "ref_policy": language.llama(),
    }
    scorer = language.decoder("LlamaForSequenceClassification", num_labels=1)
    rows = datasets.Dataset.from_list(ROWS["SFT"] * 8)
    made = imported("trl.PPOTrainer")(
        **given, reward_model=scorer, value_model=scorer, train_dataset=rows, eval_dataset=rows
    )
    kept = made.args, made.processing_class, made.policy_model, made.ref_model
    return [own is other for own, other in zip(given.values(), kept)]


@examples.of("PPOTrainer() without reward_model", where=FROM_0_14, is_refused=True)
def older_call(rank: Rank) -> Any:
    return imported("trl.PPOTrainer")(None, language.llama(), None)
