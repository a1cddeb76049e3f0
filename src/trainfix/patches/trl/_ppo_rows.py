"""Rows for PPO. In 0.12 the name `PPOTrainer` passed to what had been `PPOv2Trainer`."""

from __future__ import annotations

from trainfix.patches._changes import Keyword, Required, Row
from trainfix.patches.trl._places import constructors, since

TRAINER, CONFIG = constructors("Trainer", "PPO"), constructors("Config", "PPO")
RENAMED = {
    "config": "args",
    "tokenizer": "processing_class",
    "policy": "model",
    "ref_policy": "ref_model",
}
OLDER_OPTIONS = ("model_name", "log_with", "steps", "ppo_epochs", "init_kl_coef", "target_kl")
ADVICE = "The PPOTrainer that has `step()` ended with TRL 0.11. Install trl==0.11.4."


def _without_a_reward_model() -> Row:
    row = Required("reward_model", of=TRAINER, supply=lambda call: call.refuse(), advice=ADVICE)
    row.cures, row.errors = False, ("PPOTrainer.__init__() missing ",)
    return row


ROWS: list[Row] = [
    _without_a_reward_model(),
    *(Keyword(old, of=TRAINER, when=since("0.15"), to=new) for old, new in RENAMED.items()),
    *(Keyword(name, of=CONFIG, when=since("0.12"), advice=ADVICE) for name in OLDER_OPTIONS),
]
