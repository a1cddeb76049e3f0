"""Programs for another release of TRL."""

from __future__ import annotations

from trainfix.repros.jobs import trl as driver
from trainfix.repros.trl import _config_examples, _name_examples, _ppo_examples, _trainer_examples  # noqa: F401
from trainfix.repros.trl._programs import examples

repro = examples.reproducer(driver.reproducer("SFT", "DPO", "Reward").prepare)
