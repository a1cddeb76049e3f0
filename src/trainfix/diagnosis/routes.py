"""What a whole traceback must pass through, for its error to be a patch's bug."""

from __future__ import annotations

import re

_HEADER = b"Traceback (most recent call last):"
# An exception's message, which pydantic spreads over lines. A warning or an abort has no traceback.
_IN_MESSAGE = re.compile(rb"(?:Error|Exception): [^\n]*(?:\n[^\n]*){0,2}\Z")
_MESSAGE_BYTES = 1000

# These surface in the user's own code, after the library has returned or on another rank.
RAISED_ELSEWHERE = re.compile(
    r"argument '(tokenizer|keep_torch_compile)'|zip\(\) argument|lr_lambdas|for max_lr"
    r"|op\.preamble|Received data size|unknown parameter type|size of tensor b \(0\)"
    r"|None of the inputs"
)
# For a text that other parts of the same library raise too. Any other needs only its library.
ROUTES = {
    name: re.compile(route.replace(b"/", rb"[/\\]"))
    for name, route in {
        "deepspeed-bf16-destroy": rb"in destroy\b",
        "deepspeed-frozen-param-group": rb"deepspeed/runtime/",
        "deepspeed-pipe-checkpoint-embedding": rb"runtime/pipe/",
        "torch-fsdp2-non-float": rb"fsdp",
        "torch-load-assign-frozen": rb"load_state_dict",
        "torch-replicate-non-float": rb"replicate",
        "torch-tensorboard-low-precision": rb"tensorboard/",
    }.items()
}
# No traceback tells these from a common slip in a training loop.
LIKE_A_SLIP = ("torch-autocast-no-grad",)
# The second's warning comes first, and the first's error then follows from it.
EXPLAINED_BY = {"torch-autocast-no-grad": "transformers-checkpointing-frozen-input"}


def ends_in_a_traceback(above: bytes) -> bool:
    """Whether the text above a match holds the whole traceback of its exception."""
    return _HEADER in above and bool(_IN_MESSAGE.search(above[-_MESSAGE_BYTES:]))
