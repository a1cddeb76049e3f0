from __future__ import annotations

from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import trainer as checkpoints

COLLATE = "trl.trainer.utils:DataCollatorForChatML.__call__"

patch = Patch(
    "trl-gkd-generation-prompt",
    summary="`DataCollatorForChatML`, which GKD uses, ends each row with the start of another turn",
    symptoms=[SILENT],
    cause="It asks the chat template for a generation prompt after the completion too.",
    fix="Gives it each conversation tokenized without one.",
    affects=releases(
        "trl", since=Edge("0.11.3", COLLATE, text="add_generation_prompt"), fixed="0.13"
    ),
    meets=rare("GKD, or DataCollatorForChatML"),
    default_since="0.6.0",
    links=["https://github.com/huggingface/trl/pull/2450"],
    footing=UPDATES,
    unpatched="the model was trained to begin another turn after each completion.",
    limits="Data workers that are spawned need `trainfix run`, and do not know a resumed run's "
    "footing.",
    fingerprint=Fingerprint(COLLATE, digests=["84e92645ed02"]),
)
checkpoints.keep(patch)


@patch.wrap(COLLATE)
def end_with_the_completion(original: Original, self: Any, examples: Any) -> Any:
    return original(
        self, [row if "input_ids" in row else _tokenized(self, row) for row in examples]
    )


def _tokenized(collator: Any, row: Any) -> Any:
    tokenizer, messages = collator.tokenizer, row[collator.messages_key]

    def text(prompts: bool) -> Any:
        return tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=prompts
        )

    whole = text(False)
    if whole == text(True) or not patch.corrects():
        return row
    options = {"truncation": True, "max_length": collator.max_length, "add_special_tokens": False}
    return {**row, **tokenizer(whole, **options)}
