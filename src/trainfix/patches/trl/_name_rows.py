"""Rows for the names and modules that TRL moved or dropped."""

from __future__ import annotations

import importlib.util
from typing import Any

from trainfix.core.gate import releases
from trainfix.patches._changes import Module, Name, Row
from trainfix.patches.trl._places import before, since

OURS = "trainfix.patches.trl"
UTILS, EXPERIMENTAL_UTILS = "trl.trainer.utils", "trl.experimental.utils"

# By their package under trl.experimental. They left `trl` in 0.29.
EXPERIMENTAL = {
    "orpo": "ORPO",
    "cpo": "CPO",
    "gkd": "GKD",
    "online_dpo": "OnlineDPO",
    "ppo": "PPO",
    "bco": "BCO",
    "prm": "PRM",
    "xpo": "XPO",
    "nash_md": "NashMD",
}
VALUE_HEADS = [
    "AutoModelForCausalLMWithValueHead",
    "AutoModelForSeq2SeqLMWithValueHead",
    "PreTrainedModelWrapper",
]
# By the release in which they moved to trl.experimental.utils.
HELPERS = {
    "0.27": [
        *("DPODataCollatorWithPadding", "DataCollatorForChatML", "peft_module_casting_to_bf16"),
        *("first_true_indices", "get_reward", "truncate_right"),
        *("add_bos_token_if_needed", "add_eos_token_if_needed"),
    ],
    "0.29": ["pad_to_length", "empty_cache"],
}
# By the release that dropped them, before 0.25 dropped the module.
CORE = {
    "0.14": ["logprobs_from_logits", "entropy_from_logits", "whiten", "clip_by_value", "set_seed"],
    "0.24": ["PPODecorators", "flatten_dict"],
}
PACKAGE_CHECKS = {
    "is_peft_available": "transformers.utils:is_peft_available",
    "is_bitsandbytes_available": "transformers.utils:is_bitsandbytes_available",
    "is_npu_available": "transformers.utils:is_torch_npu_available",
    "is_xpu_available": "transformers.utils:is_torch_xpu_available",
    "is_wandb_available": "transformers.integrations:is_wandb_available",
}
# Nothing stands for these. Each has its gate, and what to do.
ABSENT_NAMES = {
    "SFTConfig": (before("0.9"), "Give its options to SFTTrainer itself, or install TRL 0.9."),
    "DPOConfig": (before("0.9"), "Give its options to DPOTrainer itself, or install TRL 0.9."),
    "GRPOConfig": (before("0.14"), "It needs TRL 0.14."),
    "GRPOTrainer": (before("0.14"), "It needs TRL 0.14."),
    "IterativeSFTTrainer": (since("0.24"), "Use SFTTrainer, or install TRL 0.23."),
}


class Experimental(Name):
    """A name that moved to trl.experimental, from which a later release may have dropped it."""

    def supply(self, error: type[Exception]) -> Any:
        package = ".".join(str(self.to).partition(":")[0].split(".")[:3])
        if importlib.util.find_spec(package) is None:
            advice = f"This release has dropped {package} too. Install TRL 0.28."
            raise error(self.refusal(self.errors[error is AttributeError], advice))
        return super().supply(error)


def _experimental(package: str, method: str) -> list[Row]:
    home, when, rows = f"trl.experimental.{package}", since("0.29"), []
    for kind in ("Trainer", "Config"):
        file, name = f"{package}_{kind.lower()}", f"{method}{kind}"
        rows += [
            Experimental(f"trl:{name}", when=when, to=f"{home}:{name}"),
            Experimental(f"trl.trainer:{name}", when=when, to=f"{home}:{name}"),
            Module(f"trl.trainer.{file}", when=when, to=f"{home}.{file}"),
        ]
    return rows


def _stand_in(name: str, file: str, dropped: str, modules: list[str], advice: str) -> list[Row]:
    to = f"{OURS}.{file}:{name}"
    return [Name(f"{home}:{name}", when=since(dropped), to=to, advice=advice) for home in modules]


ROWS: list[Row] = [
    *_stand_in(
        "DataCollatorForCompletionOnlyLM",
        "_completion_only",
        "0.20",
        ["trl", "trl.trainer", UTILS],
        "Give the dataset `prompt` and `completion` columns, and leave the collator out.",
    ),
    *_stand_in(
        "ConstantLengthDataset",
        "_constant_length",
        "0.20",
        ["trl.trainer", UTILS],
        'Write `SFTConfig(packing=True, packing_strategy="wrapped")`.',
    ),
    *_stand_in(
        "setup_chat_format",
        "_chat_format",
        "0.26",
        ["trl", "trl.models", "trl.models.utils"],
        "Use trl.clone_chat_template.",
    ),
    *(row for pair in EXPERIMENTAL.items() for row in _experimental(*pair)),
    *(
        Experimental(f"{home}:{name}", when=since("0.29"), to=f"trl.experimental.ppo:{name}")
        for name in VALUE_HEADS
        for home in ("trl", "trl.models")
    ),
    *(
        Name(f"{UTILS}:{name}", when=since(release), to=f"{EXPERIMENTAL_UTILS}:{name}")
        for release, names in HELPERS.items()
        for name in names
    ),
    *(
        Name(
            f"trl.core:{name}",
            when=releases("trl", since=release, fixed="0.25"),
            to=f"{OURS}._former_core:{name}",
            advice="Define it in the project.",
        )
        for release, names in CORE.items()
        for name in names
    ),
    Module(
        "trl.core",
        when=since("0.25"),
        to=f"{OURS}._former_core",
        advice="Define its helpers in the project.",
    ),
    Name("trl:set_seed", when=since("0.14"), to="transformers:set_seed"),
    *(
        Name(f"{home}:{name}", when=since("0.11"), to=to)
        for name, to in PACKAGE_CHECKS.items()
        for home in ("trl", "trl.import_utils")
    ),
    Module("trl.commands", when=since("0.13"), to=[], advice="Import from trl.scripts.utils."),
    Module(
        "trl.commands.cli_utils",
        when=since("0.13"),
        to=["trl.scripts.utils", f"{OURS}._former_scripts"],
        advice="Import from trl.",
    ),
    *(
        Name(f"trl:{name}ScriptArguments", when=since("0.13"), to="trl:ScriptArguments")
        for name in ("SFT", "DPO")
    ),
    Module("trl.env_utils", when=since("0.13"), to="transformers.utils"),
    Module("trl.extras.vllm_client", when=since("0.28"), to="trl.generation.vllm_client"),
    Name(
        "trl.import_utils:is_rich_available",
        when=since("0.18"),
        to="transformers.utils:is_rich_available",
    ),
    *_stand_in(
        "SIMPLE_CHAT_TEMPLATE",
        "_chat_format",
        "0.27",
        [UTILS],
        "Write the template out, or use a tokenizer that has one.",
    ),
    *(
        Name(f"trl:{name}", when=when, advice=advice)
        for name, (when, advice) in ABSENT_NAMES.items()
    ),
]
