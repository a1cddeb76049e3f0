"""The chat formats that TRL had before 0.26."""

from __future__ import annotations

from typing import Any

START, END = "<|im_start|>", "<|im_end|>"
CHATML = (
    "{% for turn in messages %}"
    "{{ '<|im_start|>' + turn['role'] + '\n' + turn['content'] + '<|im_end|>\n' }}"
    "{% endfor %}"
    "{{ '<|im_start|>assistant\n' if add_generation_prompt else '' }}"
)
SIMPLE_CHAT_TEMPLATE = (
    "{% for turn in messages %}{{ turn['role'].capitalize() + ': ' + turn['content'] + '\n\n' }}"
    "{% endfor %}{{ 'Assistant:' if add_generation_prompt else '' }}"
)


def setup_chat_format(
    model: Any, tokenizer: Any, format: str = "chatml", resize_to_multiple_of: int | None = None
) -> tuple[Any, Any]:
    """Give the tokenizer ChatML's tokens and template, and the model a row for each token."""
    if format != "chatml":
        raise ValueError(f'The only chat format is "chatml", not {format!r}.')
    if tokenizer.chat_template is not None:
        raise ValueError("The tokenizer has a chat template. To replace it, set it to None first.")
    tokenizer.bos_token, tokenizer.eos_token, tokenizer.pad_token = START, END, END
    tokenizer.add_special_tokens({"additional_special_tokens": [START, END]})
    tokenizer.chat_template = CHATML
    model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=resize_to_multiple_of)
    for config in (getattr(model, "config", None), getattr(model, "generation_config", None)):
        for name in ("bos_token_id", "eos_token_id", "pad_token_id") if config is not None else ():
            setattr(config, name, getattr(tokenizer, name))
    return model, tokenizer
