from __future__ import annotations

import contextlib
from typing import Any

from trainfix.core.bug import Traceback, occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers._library import NEWEST

SAVE = "transformers.processing_utils:ProcessorMixin.save_pretrained"
OPTIONAL = ("chat_template", "audio_tokenizer")

patch = Patch(
    "transformers-processor-without-template",
    summary="A model's own processor, such as Phi-3-vision's, cannot be saved",
    symptoms=[CRASH],
    cause="The save reads attributes that only the base class's `__init__` sets, and such a "
    "processor never calls that.",
    fix="Takes a missing `chat_template` or `audio_tokenizer` for None during the save.",
    affects=releases("transformers", since="4.45", open_through=NEWEST),
    meets=occasional("a processor with code of its own"),
    default_since="0.7.0",
    errors=[f"object has no attribute '{name}'" for name in OPTIONAL],
    traceback=Traceback(through="save_pretrained"),
    fingerprint=Fingerprint(SAVE, digests=["1f8d6ee22610", "68e58c19e8cc"]),
)


@patch.wrap(SAVE, optional=True)
def take_them_for_none(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Later releases set neither where it does not apply, so only a refusal shows the need."""
    try:
        return original(self, *args, **kwargs)
    except AttributeError as error:
        if not any(f"has no attribute '{name}'" in str(error) for name in OPTIONAL):
            raise
    from unittest import mock

    patch.trigger()
    with contextlib.ExitStack() as stack:
        for name in OPTIONAL:
            if not hasattr(self, name):  # on the class, as the instance's are written to the file
                stack.enter_context(mock.patch.object(type(self), name, None, create=True))
        return original(self, *args, **kwargs)
