from __future__ import annotations

import functools
from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._masked_eos import restore_eos
from trainfix.patches.trl._sft import INIT, built_collator

patch = Patch(
    "trl-sft-masks-eos",
    summary="Where the pad token is the EOS token, SFTTrainer's model never learns to stop",
    symptoms=[SILENT],
    cause="The collator that SFTTrainer builds finds padding by its token, so it hides each real "
    "EOS from the loss too. SFTTrainer itself pads with EOS if a tokenizer has no pad token.",
    fix="That collator gives back the label of each EOS that the attention mask covers.",
    affects=releases("trl", since="0.8.1", fixed="0.16.1", untested_since="0"),
    meets=common("SFT with EOS as the pad token"),
    default_since="0.4.0",
    links=["https://github.com/huggingface/trl/issues/1623"],
    unpatched="no EOS token counted in the loss.",
    limits="It adds no EOS to a text that has none. A collator that you pass, and that of "
    "IterativeSFTTrainer, is left to `transformers-collator-masks-eos`.",
    fingerprint=Fingerprint(INIT, digests=["605fea7b6764", "bd421dfe90f5", "f79e7b3945e4"]),
)


@patch.wrap(INIT)
def mend_own_collator(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    collator = built_collator(self, args, kwargs)
    if collator is not None:
        # On the instance, so that it reaches data workers that are spawned.
        collator.torch_call = functools.partial(keep_eos, collator)


def keep_eos(collator: Any, examples: Any) -> Any:
    batch = type(collator).torch_call(collator, examples)
    restore_eos(patch, collator, examples, batch)
    return batch
