"""SFTTrainer's keywords from before 0.13, with the rows that they gave then.

From 0.15 the trainer prefers other columns to the one that it is told, appends EOS, and packs by
cutting long texts short. So the texts of such a call are tokenized here.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable

from trainfix.patches._changes import Call
from trainfix.patches.trl._into_config import move, own_config
from trainfix.patches.trl._places import MAX_LENGTH, NEW_SFT, since

# Each with the value that stood for "not given".
OPTIONS: dict[str, object] = {
    "packing": False,
    **dict.fromkeys(["dataset_text_field", "max_seq_length", "eval_packing", "dataset_kwargs"]),
    **dict.fromkeys(["dataset_num_proc", "model_init_kwargs", "neftune_noise_alpha"]),
    **dict.fromkeys(["dataset_batch_size", "num_of_sequences", "chars_per_token", "infinite"]),
}
BUFFER_SIZES = ("dataset_batch_size", "num_of_sequences", "chars_per_token")
# A config with one of these asks for the installed release's own preparation.
_OF_THE_NEWER_WAY = (
    "completion_only_loss",
    "assistant_only_loss",
    "eos_token",
    "chat_template_path",
)
PREPARES_OTHERWISE, HAS_MAX_LENGTH = since(NEW_SFT), since(MAX_LENGTH)


def take_options(name: str, call: Call, value: object) -> None:
    """All of them at once, since the rows depend on several."""
    given = {name: value, **{key: call.kwargs.pop(key) for key in OPTIONS if key in call.kwargs}}
    had_a_length = given.get("max_seq_length") or hasattr(call.get("args"), "dataset_kwargs")
    config = own_config("SFT", call)
    fields = config.__dataclass_fields__
    for key, chosen in given.items():
        if chosen is None or chosen is OPTIONS[key] or key == "infinite":
            continue
        if key == "max_seq_length":
            _set_length(config, chosen)
        elif key in fields or key not in BUFFER_SIZES:
            move("SFT", key, call, chosen)
    is_newer = any(getattr(config, key, None) for key in _OF_THE_NEWER_WAY)
    if PREPARES_OTHERWISE.covers_installed() and not is_newer:
        _tokenize(call, config, given.get("dataset_text_field"), bool(had_a_length))


def _set_length(config: Any, length: int | None) -> None:
    vars(config).update(max_seq_length=length)
    if "max_length" in config.__dataclass_fields__:
        config.max_length = length


def _tokenize(call: Call, config: Any, column: str | None, had_a_length: bool) -> None:
    if getattr(config, "packing_strategy", None) in ("ffd", "bfd"):  # the defaults
        config.packing_strategy = "wrapped"
    formatting, options = call.get("formatting_func"), config.dataset_kwargs or {}
    if not column and not formatting:
        column = _plain_column(call.get("train_dataset"), config.dataset_text_field)
    if options.get("skip_prepare_dataset") or not (column or formatting):
        return
    tokenizer = _tokenizer_of(call)
    if not had_a_length:
        _set_length(config, min(tokenizer.model_max_length, 1024))
    length = config.max_length if HAS_MAX_LENGTH.covers_installed() else config.max_seq_length

    def prepared(dataset: Any, is_packed: bool) -> Any:
        if isinstance(dataset, dict):
            return {key: prepared(part, is_packed) for key, part in dataset.items()}
        if not hasattr(dataset, "column_names"):
            return dataset
        columns = dataset.column_names or list(next(iter(dataset)))
        if "input_ids" in columns:
            return dataset
        encode = functools.partial(
            _encode,
            tokenizer,
            _texts_from(column, formatting, is_packed),
            options.get("add_special_tokens", True),
            [tokenizer.eos_token_id] * (is_packed and options.get("append_concat_token", True)),
            None if is_packed else length,
        )
        workers = {"num_proc": config.dataset_num_proc} if hasattr(dataset, "__len__") else {}
        is_dropped = is_packed or config.remove_unused_columns
        return dataset.map(encode, batched=True, remove_columns=columns * is_dropped, **workers)

    packs_eval = config.packing if config.eval_packing is None else config.eval_packing
    with config.main_process_first():
        call.set("train_dataset", prepared(call.get("train_dataset"), bool(config.packing)))
        call.set("eval_dataset", prepared(call.get("eval_dataset"), bool(packs_eval)))
    call.set("formatting_func", None)


def _plain_column(dataset: Any, name: str) -> str | None:
    """Chats, and prompts with their completions, are left to the trainer."""
    columns = set(getattr(dataset, "column_names", None) or ())
    is_plain = columns.isdisjoint(["messages", "conversations", "completion"])
    return name if is_plain and name in columns else None


def _tokenizer_of(call: Call) -> Any:
    given = call.get("processing_class") or call.kwargs.get("tokenizer")
    if given is None:
        from transformers import AutoTokenizer

        model = call.get("model")
        given = AutoTokenizer.from_pretrained(
            model if isinstance(model, str) else model.config._name_or_path
        )
        given.pad_token = given.pad_token or given.eos_token
        call.set("processing_class", given)
    return getattr(given, "tokenizer", given)


def _texts_from(column: str | None, formatting: Any, is_packed: bool) -> Callable[[Any], Any]:
    """For packing, the function took a row and won over the column. Else it took a batch."""

    def of_each_row(batch: Any) -> list[str]:
        return [formatting(dict(zip(batch, row))) for row in zip(*batch.values())]

    def of_the_batch(batch: Any) -> Any:
        texts = formatting(batch)
        return of_each_row(batch) if isinstance(texts, str) else texts

    if formatting and is_packed:
        return of_each_row
    return (lambda batch: batch[column]) if column else of_the_batch


def _encode(
    tokenizer: Any,
    texts_from: Callable[[Any], Any],
    adds_special_tokens: bool,
    end: list[int],
    length: int | None,
    batch: Any,
) -> dict[str, Any]:
    encoded = tokenizer(
        texts_from(batch),
        add_special_tokens=adds_special_tokens,
        truncation=length is not None,
        max_length=length,
    )
    rows = [ids + end for ids in encoded["input_ids"]]
    return {"input_ids": rows, "attention_mask": [[1] * len(ids) for ids in rows]}


def is_packed_already(call: Call, dataset: object) -> bool:
    packing = sys.modules.get("trainfix.patches.trl._constant_length")
    return packing is not None and isinstance(dataset, packing.ConstantLengthDataset)


def take_as_packed(name: str, call: Call, dataset: Any) -> None:
    """The trainer now takes only the `datasets` library's classes, and would pack them again."""
    import datasets

    def rows() -> Any:
        return ({key: ids.tolist() for key, ids in row.items()} for row in dataset)

    config = own_config("SFT", call)
    if name == "train_dataset":
        packs_eval = config.packing if config.eval_packing is None else config.eval_packing
        config.packing, config.eval_packing = False, packs_eval
    else:
        config.eval_packing = False
    if config.max_length is not None:
        config.max_length = max(config.max_length, dataset.seq_length)
    is_streamed = dataset.infinite or not hasattr(dataset.dataset, "__len__")
    kind = datasets.IterableDataset if is_streamed else datasets.Dataset
    with config.main_process_first():
        call.set(name, kind.from_generator(rows))
