"""Examples for the rows of moved and dropped names."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from trainfix.patches._changes.row import resolve
from trainfix.patches.trl import _name_rows as rows
from trainfix.patches.trl._places import before, since
from trainfix.repros._imports import imported
from trainfix.repros.jobs import language
from trainfix.repros.kit.reproducer import Rank, releases
from trainfix.repros.trl._programs import add, examples, tokenizer, tokens_of, trainer

NO = language.IGNORED


def completion_only(dotted: str, rank: Rank) -> Any:
    """`f` opens a question, and `e` an answer."""
    kind, texts = imported(dotted), ("f b e c f d e b f", "f e c", "f b")
    batch = [tokenizer()(text) for text in texts]
    collators = kind("e", tokenizer=tokenizer()), kind([6], "f", tokenizer=tokenizer())
    return [collator(batch)["labels"].tolist() for collator in collators]


_SHORT = [[NO, NO, 4, *[NO] * 6], [NO] * 9]
for _module in ("trl", "trl.trainer", rows.UTILS):
    _key = f"{_module}.DataCollatorForCompletionOnlyLM"
    _labels = [[[*[NO] * 7, 3, 7], *_SHORT], [[NO, NO, NO, 4, NO, NO, NO, 3, NO], *_SHORT]]
    add(completion_only, _key, _key, gives=_labels)


@examples.of(
    "trl.DataCollatorForCompletionOnlyLM",
    gives=[[NO, NO, 3, 1], [NO, 1, NO, NO]],
    where=since("0.19"),
)
def completion_only_in_a_trainer(rank: Rank) -> Any:
    collator = imported("trl.DataCollatorForCompletionOnlyLM")("e", tokenizer=tokenizer())
    texts = [{"text": text} for text in ("f e b <e>", "e <e>")]
    made = trainer(rank, "SFT", None, texts, data_collator=collator)
    return next(iter(made.get_eval_dataloader(made.train_dataset)))["labels"].tolist()


def constant_length(dotted: str, rank: Rank) -> Any:
    texts = [{"text": text} for text in ("a b", "c d e", "f")]
    return tokens_of(imported(dotted)(tokenizer(), texts, "text", seq_length=4, shuffle=False))


for _module in ("trl.trainer", rows.UTILS):
    _key = f"{_module}.ConstantLengthDataset"
    add(constant_length, _key, _key, gives=[[2, 3, 1, 4], [5, 6, 1, 7]])


def chat_format(dotted: str, rank: Rank) -> Any:
    model, chatting = imported(dotted)(language.llama(), language.tokenizer())
    turns = [{"role": "user", "content": "a"}]
    text = chatting.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
    ends = model.config.eos_token_id, model.generation_config.pad_token_id
    return text, model.get_input_embeddings().num_embeddings, ends


for _module in ("trl", "trl.models", "trl.models.utils"):
    _key, _text = (
        f"{_module}.setup_chat_format",
        "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n",
    )
    add(chat_format, _key, _key, gives=(_text, 10, (9, 9)), where=since("0.8.6"))


def descends(pair: tuple[str, str], rank: Rank) -> Any:
    """The releases just before a move keep a subclass in the old place."""
    found, home = imported(pair[0]), resolve(pair[1])
    return found is home or issubclass(found, home)


_AROUND_0_29 = releases("trl", since="0.28", fixed="0.30")
for _package, _method in rows.EXPERIMENTAL.items():
    for _kind in ("Trainer", "Config"):
        _name, _file = f"{_method}{_kind}", f"trl.trainer.{_package}_{_kind.lower()}"
        _home = f"trl.experimental.{_package}:{_name}"
        _where = since("0.28") if _package == "orpo" else _AROUND_0_29
        for _key in (f"trl.{_name}", f"trl.trainer.{_name}"):
            add(descends, (_key, _home), _key, where=_where)
        add(descends, (f"{_file}.{_name}", _home), _file, where=_where)
for _name in rows.VALUE_HEADS:
    for _key in (f"trl.{_name}", f"trl.models.{_name}"):
        add(descends, (_key, f"trl.experimental.ppo:{_name}"), _key, where=_AROUND_0_29)


@examples.of("trl.PPOTrainer", where=since("1.14"), is_refused=True)
def dropped_from_experimental(rank: Rank) -> Any:
    return imported("trl.PPOTrainer")


def is_trls_own(dotted: str, rank: Rank) -> Any:
    found = imported(dotted)
    return found.__name__ == dotted.rpartition(".")[2] and found.__module__.startswith("trl.")


for _names in rows.HELPERS.values():
    for _key in (f"{rows.UTILS}.{name}" for name in _names):
        add(is_trls_own, _key, _key, where=since("0.26"))


def rounded(values: Any) -> Any:
    return [round(value, 3) for value in values.flatten().tolist()]


LOGITS, VALUES = torch.tensor([[[1.0, 3.0]]]).log(), torch.tensor([1.0, 2.0, 6.0])
MASK = torch.tensor([1.0, 0.0, 1.0])
CORE_CALLS: dict[str, tuple[tuple[Any, ...], Any]] = {
    "logprobs_from_logits": ((LOGITS, torch.tensor([[1]])), [-0.288]),
    "entropy_from_logits": ((LOGITS,), [0.562]),
    "whiten": ((VALUES,), [-0.756, -0.378, 1.134]),
    "clip_by_value": ((VALUES, torch.tensor(1.5), torch.tensor(3.0)), [1.5, 2.0, 3.0]),
    "masked_mean": ((VALUES, MASK), [3.5]),
    "masked_var": ((VALUES, MASK), [12.5]),
    "masked_whiten": ((VALUES, MASK, False), [2.793, 3.076, 4.207]),
}


def core_keys(name: str) -> list[str]:
    has_a_row = any(name in names for names in rows.CORE.values())
    return ["trl.core", *[f"trl.core.{name}"] * has_a_row]


def core_function(name: str, rank: Rank) -> Any:
    return rounded(imported(f"trl.core.{name}")(*CORE_CALLS[name][0]))


for _name, (_, _result) in CORE_CALLS.items():
    add(core_function, _name, *core_keys(_name), gives=_result)


@examples.of(*core_keys("flatten_dict"), gives={"a/b": 1, "c": 2})
def flattened(rank: Rank) -> Any:
    return imported("trl.core.flatten_dict")({"a": {"b": 1}, "c": 2})


@examples.of(*core_keys("LengthSampler"), gives=3)
def sampled_length(rank: Rank) -> Any:
    return imported("trl.core.LengthSampler")(3, 4)()


@examples.of(*core_keys("PPODecorators"), gives=3)
def decorated(rank: Rank) -> Any:
    return imported("trl.core.PPODecorators").empty_device_cache()(lambda: 3)()


def seeded(dotted: str, rank: Rank) -> Any:
    imported(dotted)(7)
    return torch.initial_seed()


add(seeded, "trl.core.set_seed", *core_keys("set_seed"), gives=7)
add(seeded, "trl.set_seed", "trl.set_seed", gives=7)


def package_check(dotted: str, rank: Rank) -> Any:
    package = dotted.split("_")[-2].replace("npu", "torch_npu")
    is_there = package != "xpu" and importlib.util.find_spec(package) is not None
    return bool(imported(dotted)()) == is_there


for _name in rows.PACKAGE_CHECKS:
    for _key in (f"trl.{_name}", f"trl.import_utils.{_name}"):
        add(package_check, _key, _key, where=before("0.13") | since("1.20"))


@examples.of("trl.commands", "trl.commands.cli_utils", gives=4)
def parser(rank: Rank) -> Any:
    kinds = [imported("trl.ModelConfig")]
    made = imported("trl.commands.cli_utils.TrlParser")(kinds)
    return made.parse_args_into_dataclasses(["--lora_r", "4"])[0].lora_r


def script_arguments(dotted: str, rank: Rank) -> Any:
    return imported(dotted)(dataset_name="mine").dataset_test_split


for _key in ("trl.SFTScriptArguments", "trl.DPOScriptArguments"):
    add(script_arguments, _key, _key, gives="test", where=since("0.9"))
add(
    script_arguments,
    "trl.commands.cli_utils.SFTScriptArguments",
    *("trl.commands", "trl.commands.cli_utils"),
    gives="test",
    where=since("0.9"),
)


@examples.of("trl.env_utils", gives=[True, False], where=since("0.9"))
def truth_of_a_text(rank: Rank) -> Any:
    return [imported("trl.env_utils.strtobool")(text) for text in ("yes", "0")]


add(is_trls_own, "trl.extras.vllm_client.VLLMClient", "trl.extras.vllm_client", where=since("0.27"))
add(package_check, *["trl.import_utils.is_rich_available"] * 2, where=since("0.17"))


@examples.of(
    f"{rows.UTILS}.SIMPLE_CHAT_TEMPLATE", gives="User: a\n\nAssistant:", where=since("0.11")
)
def simple_template(rank: Rank) -> Any:
    chatting = language.tokenizer(chat_template=imported(f"{rows.UTILS}.SIMPLE_CHAT_TEMPLATE"))
    turns = [{"role": "user", "content": "a"}]
    return chatting.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)


def name_of(dotted: str, rank: Rank) -> Any:
    return imported(dotted).__name__


for _name in rows.ABSENT_NAMES:
    add(name_of, f"trl.{_name}", f"trl.{_name}", gives=_name, is_refused=True)
