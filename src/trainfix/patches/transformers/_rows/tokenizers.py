"""Tokenizers: their dropped methods, and the hooks of those that come with a model."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from types import FrameType
from typing import Any, Iterator

from trainfix.patches._changes import Attribute, Override, Row
from trainfix.patches._changes.attributes import MissingAttributeError
from trainfix.patches._changes.row import owner_and_name, wrapped
from trainfix.patches._changes.stopping import stopping_look_up, would_stop
from trainfix.patches._overrides import override_name
from trainfix.patches.transformers._rows.kinds import Overridden, Pending, Wrapped, before, since

MODULE = "transformers.tokenization_utils_base"
BASE = f"{MODULE}:PreTrainedTokenizerBase"
FORMER = "trainfix.patches.transformers._former.tokenization"
SPECIAL = (
    "bos_token",
    "eos_token",
    "unk_token",
    "sep_token",
    "pad_token",
    "cls_token",
    "mask_token",
)


class Member(Attribute):
    """A tokenizer's `__getattr__` would hand out a stand-in in its class as the value."""

    def __init__(self, name: str, release: str | None, **row: Any) -> None:
        super().__init__(f"{BASE}.{name}", when=since(release), **row)
        self.targets, self.errors = (
            (f"{BASE}.__getattr__",),
            (*self.errors, f"has no attribute {name}"),
        )

    @staticmethod
    @contextlib.contextmanager
    def installed(rows: list[Any], target: str) -> Iterator[None]:
        owner, by_name = owner_and_name(target)[0], {row.name: row for row in rows}

        def __getattr__(original: Any, self: Any, key: str) -> Any:
            if key not in by_name:
                return original(self, key)
            try:
                return original(self, key)
            except AttributeError as error:
                lacking = str(error)
            if not stopping_look_up(key, _caller()):
                raise AttributeError(lacking)
            if not by_name[key].cures:
                raise MissingAttributeError(by_name[key].refusal(lacking))
            return by_name[key].supply(self, type(self))

        with contextlib.ExitStack() as stack:
            if hasattr(owner, "__getattr__"):
                stack.enter_context(wrapped(owner, "__getattr__", __getattr__, rows[0].patch))
            else:
                for row in rows:
                    stack.enter_context(Attribute.installed([row], f"{BASE}.{row.name}"))
            yield


def _caller() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).startswith((__name__, "trainfix.core.")):
        frame = frame.f_back
    return frame


def _would_fail_to_load() -> bool:
    """`from_pretrained` has handlers that cannot be read, and none is for this error."""
    frame = sys._getframe(1)
    callers = inspect.getouterframes(frame, 0)
    loading = [found.frame for found in callers if found.function == "_from_pretrained"]
    return would_stop(AttributeError, loading[0].f_back if loading else frame)


def add_tokens_last(row: Row, call: Pending) -> None:
    """The base class adds the special tokens as it is built, and needs the vocabulary for that."""
    tokenizer, waiting = call.args[0], []
    own = vars(tokenizer)

    def run_or_wait(name: str, *args: Any, **kwargs: Any) -> Any:
        del own[name]
        step = functools.partial(getattr(tokenizer, name), *args, **kwargs)
        try:
            return step()
        except AttributeError as error:
            lacking = error
        if "init_kwargs" not in own or not _would_fail_to_load():
            raise lacking
        waiting.append(step)
        return 0

    with contextlib.ExitStack() as stack:
        for name in ("_add_tokens", "_update_total_vocab_size"):
            if name not in own and hasattr(type(tokenizer), name):  # else a subclass is at it
                stack.enter_context(override_name(own, name, functools.partial(run_or_wait, name)))
        call()
    for step in waiting:
        step()
        row.act()


def keep_fixed_tokens(row: Row, call: Pending) -> Any:
    """A saved config names each special token, even one that the class gives as a constant."""
    tokenizer, kwargs = call.args[0], call.keywords
    for name in kwargs.keys() & SPECIAL:
        found = inspect.getattr_static(tokenizer, name, None)
        is_fixed = isinstance(found, property) and found.fset is None and kwargs[name] is not None
        if (
            is_fixed
            and getattr(tokenizer, name, None) == str(kwargs[name])
            and _would_fail_to_load()
        ):
            row.act()
            del kwargs[name]
    return call()


def special_token(name: str) -> Member:
    value = property(lambda tokenizer: tokenizer._special_tokens_map[name])
    return Member(f"_{name}", "4.47", value=value, advice=f"Use `{name}`.")


def method(name: str, advice: str) -> Member:
    return Member(name, "5.0", to=f"{FORMER}:{name}", advice=advice)


ROWS: list[Row] = [
    Override(
        f"{BASE}._pad",
        was="encoded_inputs, *, max_length, padding_strategy, pad_to_multiple_of, "
        "return_attention_mask",
        when=since("4.45"),
        harmless={"padding_side": lambda tokenizer, side: side in (None, tokenizer.padding_side)},
        advice="Add `padding_side=None` to the override, or set `tokenizer.padding_side` instead.",
    ),
    Overridden(
        "PreTrainedTokenizer.__init__() before the vocabulary",
        {f"{BASE}.__init__": add_tokens_last},
        when=since("4.34"),
        errors=[
            f"Tokenizer{words} has no attribute {quote}{name}{quote}"
            for name in ("sp_model", "sp_tokenizer", "tokenizer", "encoder", "vocab", "IMAGE_ST")
            for words, quote in (("' object", "'"), ("", ""))
        ],
        advice="Move `super().__init__` to the end of the tokenizer's `__init__`.",
    ),
    Wrapped(
        "property PreTrainedTokenizer.eos_token",
        {f"{MODULE}:SpecialTokensMixin.__init__": keep_fixed_tokens},
        when=before("4.47"),
        errors=[
            error
            for name in SPECIAL
            for error in (f"can't set attribute '{name}'", f"property '{name}' of '")
        ],
        advice="Delete the special tokens from the saved tokenizer_config.json.",
    ),
    Member("max_len", None, to="model_max_length"),
    *map(special_token, SPECIAL),
    method("encode_plus", "Call the tokenizer."),
    method("batch_encode_plus", "Call the tokenizer."),
    method("as_target_tokenizer", "Give the tokenizer `text_target`."),
    method("all_special_tokens_extended", "Use `all_special_tokens`."),
    Member("additional_special_tokens", "5.0", to="extra_special_tokens"),
    Member("additional_special_tokens_ids", "5.0", to="extra_special_tokens_ids"),
    Member("prepare_seq2seq_batch", "5.0", advice="Give the tokenizer `text` and `text_target`."),
    *(
        Member(name, "5.0", advice="Call the tokenizer on the text, or use transformers 4.")
        for name in ("prepare_for_model", "build_inputs_with_special_tokens")
    ),
]
