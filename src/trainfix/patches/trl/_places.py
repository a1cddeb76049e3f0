"""Where TRL keeps its trainers and configs, and the gates of its table's rows."""

from __future__ import annotations

from trainfix.core.edges import Edge
from trainfix.core.gate import Gate, releases

_ALSO_EXPERIMENTAL = ("ORPO", "CPO", "KTO", "PPO")


def since(release: str) -> Gate:
    return releases("trl", since=release)


def before(release: str) -> Gate:
    return releases("trl", fixed=release)


def constructors(kind: str, *methods: str) -> list[str]:
    """kind: "Trainer" or "Config". methods: such as "SFT"."""
    targets = []
    for method in methods:
        file = f"{method}_{kind}".lower()
        homes = ["trainer", *[f"experimental.{method.lower()}"] * (method in _ALSO_EXPERIMENTAL)]
        targets += [f"trl.{home}.{file}:{method}{kind}.__init__" for home in homes]
    return targets


# The releases on whose two sides a row acts differently.
NEW_SFT = Edge("0.15", "trl.data_utils:pack_examples", "trl.data_utils:pack_dataset")
MAX_LENGTH = Edge("0.16", "trl.trainer.sft_config:SFTConfig", text=r"\bmax_length: ")
NEW_DPO = Edge("0.29", "trl.trainer.dpo_trainer:DPOTrainer._compute_loss")
