"""`max_prompt_length` and `max_completion_length`, on the releases that dropped them.

DPO's rows are cut as they were. The other trainers accept a limit that no prompt exceeds.
"""

from __future__ import annotations

import copy
import functools
from typing import Any, Iterator

from trainfix.patches._changes import Call, Keyword, Table
from trainfix.patches._changes.row import function_in, owner_and_name, wrapped
from trainfix.patches.trl._places import constructors, since
from trainfix.patches.trl._reference import OlderKeyword, construct

PROMPT, COMPLETION = NAMES = ("max_prompt_length", "max_completion_length")
PROMPT_DROPPED = {"DPO": "0.29", "GRPO": "0.28", "ORPO": "0.28", "CPO": "0.28", "KTO": "0.27"}
_LIMITS = "_trainfix_length_limits"  # not the options' names, which a subclass may use itself
_ADVICE = "Shorten the texts in the dataset, or drop those rows, and leave `{}` out."


def record(config: Any, name: str, limit: int | None) -> None:
    vars(config)[name] = limit
    if limit is not None:
        vars(config)[_LIMITS] = {**vars(config).get(_LIMITS, {}), name: limit}


def _row(method: str, name: str, dropped: str) -> Keyword:
    def convert(call: Call, limit: int | None) -> None:
        record(call.owner, name, limit)

    of, advice = constructors("Config", method), _ADVICE.format(name)
    return OlderKeyword(name, of=of, when=since(dropped), convert=convert, flag=int, advice=advice)


_OF_PROMPTS = {method: _row(method, PROMPT, at) for method, at in PROMPT_DROPPED.items()}
ROWS = [*_OF_PROMPTS.values(), _row("DPO", COMPLETION, "0.29")]


def enforce(table: Table) -> None:
    for method, row in _OF_PROMPTS.items():
        for target in constructors("Trainer", method):
            _wrap_where_due(table, row, target, functools.partial(_check, row, target))
    preparing = "trl.trainer.dpo_trainer:DPOTrainer._prepare_dataset"
    _wrap_where_due(table, _OF_PROMPTS["DPO"], preparing, _cut)


def _wrap_where_due(table: Table, row: Keyword, target: str, fix: Any) -> None:
    @table.setup(target.partition(":")[0], optional=True)
    def install(module: object) -> Iterator[None]:
        owner, name = owner_and_name(target)
        if row.is_due() and function_in(owner, name):
            with wrapped(owner, name, fix, table):
                yield
        else:
            yield


def _cut(
    original: Any,
    self: Any,
    dataset: Any,
    processing_class: Any,
    args: Any,
    *rest: Any,
    **more: Any,
) -> Any:
    limits = vars(args).get(_LIMITS)
    if not limits:
        return original(self, dataset, processing_class, args, *rest, **more)
    if PROMPT in limits:  # or it would drop the rows whose prompts are too long before the cut
        args = copy.copy(args)
        args.max_length = None
    prepared = original(self, dataset, processing_class, args, *rest, **more)
    return prepared.map(_shortened, fn_kwargs={"limits": limits})


def _shortened(row: Any, limits: dict[str, int]) -> dict[str, Any]:
    answers = {key: row[key][: limits.get(COMPLETION)] for key in ("chosen_ids", "rejected_ids")}
    return {"prompt_ids": row["prompt_ids"][-limits.get(PROMPT, 0) :], **answers}


def _check(row: Keyword, target: str, original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
    construct(function_in(*owner_and_name(target)), original, (self, *args), kwargs)
    limits = vars(self.args).get(_LIMITS)
    if not limits:
        return
    held_out = self.eval_dataset
    parts = held_out.values() if isinstance(held_out, dict) else [held_out]
    for dataset in (self.train_dataset, *parts):
        why = dataset is not None and _why_not(dataset, self.processing_class, limits.get(PROMPT))
        if why:
            name = PROMPT if PROMPT in limits else COMPLETION
            error = f"This release has no `{name}`, and {why}."
            raise ValueError(row.refusal(error, _ADVICE.format(name)))


def _why_not(dataset: Any, processor: Any, limit: int | None) -> str:
    first: Any = next(iter(dataset), {})
    if "prompt_ids" in first and "chosen_ids" in first:  # it was cut
        return ""
    if limit is None or not hasattr(dataset, "__len__") or {"image", "images"} & {*first}:
        return "the length of these rows is not known beforehand"
    tokenizer = getattr(processor, "tokenizer", processor)
    longest = max((_length_of(row["prompt"], tokenizer) for row in dataset), default=0)
    return f"a prompt has {longest} tokens, for a limit of {limit}" if longest > limit else ""


def _length_of(prompt: Any, tokenizer: Any) -> int:
    is_text = isinstance(prompt, str)
    if not is_text:
        prompt = tokenizer.apply_chat_template(prompt, tokenize=False, add_generation_prompt=True)
    return len(tokenizer(prompt, add_special_tokens=is_text)["input_ids"])
