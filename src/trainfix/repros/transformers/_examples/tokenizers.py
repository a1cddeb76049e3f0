"""Tokenizers that come with a model, and the methods of the library's own."""

from __future__ import annotations

from typing import Any

from trainfix.patches.transformers._rows.tokenizers import SPECIAL
from trainfix.repros.jobs import language
from trainfix.repros.kit.reproducer import Rank
from trainfix.repros.transformers._examples.shared import add, attribute, examples, since


def letters(**members: Any) -> Any:
    """The class of a tokenizer whose tokens are _, a, b and c."""
    from transformers import PreTrainedTokenizer

    class Letters(PreTrainedTokenizer):
        vocab_size = 4

        def get_vocab(self) -> dict[str, int]:
            return {letter: at for at, letter in enumerate(self.vocab)}

        def _tokenize(self, text: str) -> list[str]:
            return list(text)

        def _convert_token_to_id(self, token: str) -> int:
            return self.get_vocab()[token]

        def _convert_id_to_token(self, index: int) -> Any:
            return self.vocab[index]

        def save_vocabulary(self, *args: Any, **kwargs: Any) -> tuple[()]:
            return ()

    return type("OwnTokenizer", (Letters,), {"__module__": __name__, **members})


def padding_left() -> Any:
    def _pad(
        self: Any,
        encoded_inputs: Any,
        max_length: Any = None,
        padding_strategy: Any = None,
        pad_to_multiple_of: Any = None,
        return_attention_mask: Any = None,
    ) -> Any:
        row = encoded_inputs["input_ids"]
        return {"input_ids": [0] * ((max_length or len(row)) - len(row)) + row}

    tokenizer = letters(vocab="_abc", _pad=_pad)(pad_token="_")
    return tokenizer(["abc", "b"], padding=True, add_special_tokens=False)["input_ids"]


PAD = (
    "def PreTrainedTokenizerBase._pad(encoded_inputs, *, max_length, padding_strategy, "
    "pad_to_multiple_of, return_attention_mask)"
)
add("pad", [PAD], lambda rank: padding_left(), gives=[[1, 2, 3], [0, 0, 2]])


def early_base() -> Any:
    def __init__(self: Any, **options: Any) -> None:
        super(type(self), self).__init__(**options)
        self.vocab = "_abc"

    return letters(__init__=__init__)


def encoded(tokenizer: Any) -> Any:
    rows = tokenizer(["ab", "c"], padding=True, add_special_tokens=False)["input_ids"]
    return rows, len(tokenizer)


EARLY, ENCODED = "PreTrainedTokenizer.__init__() before the vocabulary", ([[1, 2], [3, 0]], 4)
add("early_base", [EARLY], lambda rank: encoded(early_base()(pad_token="_")), gives=ENCODED)


# Between these, and without protobuf, `from_pretrained` blames any error on that.
@examples.of(EARLY, gives=ENCODED, where=since(None, "4.45") | since("5.0"))
def early_base_from_a_folder(rank: Rank) -> Any:
    (rank.scratch / "tokenizer_config.json").write_text('{"pad_token": "_"}')
    return encoded(early_base().from_pretrained(str(rank.scratch)))


@examples.of("property PreTrainedTokenizer.eos_token", gives=3)
def constant_token(rank: Rank) -> Any:
    kind = letters(vocab="_abc", eos_token=property(lambda self: "c"))
    tokenizer = kind(eos_token="c")
    return tokenizer.convert_tokens_to_ids(tokenizer.eos_token)


def member(name: str, read: Any, result: object, is_refused: bool = False, **options: Any) -> None:
    def program(rank: Rank) -> Any:
        tokenizer = language.tokenizer(**options)
        return read(attribute(rank, tokenizer, name), tokenizer)

    add(name, [f"PreTrainedTokenizerBase.{name}"], program, gives=result, is_refused=is_refused)


def as_text(token: Any, tokenizer: Any) -> Any:
    return token and str(token)


def targets(mode: Any, tokenizer: Any) -> Any:
    with mode():
        return tokenizer("b c")["input_ids"]


def one_text(encode: Any, tokenizer: Any) -> Any:
    fixed = encode("a b c", max_length=2), encode("a", "b", padding="max_length", max_length=3)
    return [found["input_ids"] for found in fixed]


def batches(encode: Any, tokenizer: Any) -> Any:
    texts, pairs = encode(["a b", "c"], padding=True), encode([("a", "b c"), ("d", "e")])
    words = encode([["a", "b"], ["c"]], is_split_into_words=True)
    return [found["input_ids"] for found in (texts, pairs, words)]


for special in SPECIAL:
    member(f"_{special}", as_text, {"pad_token": "<p>", "eos_token": "<e>"}.get(special))
member("max_len", lambda length, _: length, 9, model_max_length=9)
member("encode_plus", one_text, [[2, 3], [2, 3, 0]])
member("batch_encode_plus", batches, [[[2, 3], [4, 0]], [[2, 3, 4], [5, 6]], [[2, 3], [4]]])
member("as_target_tokenizer", targets, [3, 4])
member("all_special_tokens_extended", lambda tokens, _: sorted(map(str, tokens)), ["<e>", "<p>"])
member(
    "additional_special_tokens", lambda tokens, _: tokens, ["f"], additional_special_tokens=["f"]
)
member("additional_special_tokens_ids", lambda ids, _: ids, [7], additional_special_tokens=["f"])
for gone in ("prepare_seq2seq_batch", "prepare_for_model", "build_inputs_with_special_tokens"):
    member(gone, lambda method, _: callable(method), True, is_refused=True)


@examples.of(gives=False)
def asking_finds_nothing(rank: Rank) -> Any:
    return hasattr(language.tokenizer(), "max_len")
