from __future__ import annotations

from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import accelerate as states
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches._masked_eos import restore_eos
from trainfix.patches.transformers._library import NEWEST

COLLATE = "transformers.data.data_collator:DataCollatorForLanguageModeling.torch_call"

patch = Patch(
    "transformers-collator-masks-eos",
    summary="Where the pad token is the EOS token, a causal model never learns to stop",
    symptoms=[SILENT],
    cause="`DataCollatorForLanguageModeling` finds padding by its token, so it hides each real EOS "
    "from the loss too.",
    fix="Gives back the label of each EOS that the attention mask covers.",
    affects=releases("transformers", since="4.31", open_through=NEWEST, untested_since="0"),
    meets=common("EOS as the pad token"),
    default_since="0.6.0",
    links=["https://github.com/huggingface/transformers/issues/23530"],
    footing=UPDATES,
    unpatched="no EOS token counted in the loss.",
    limits="Rows that are bare lists, NumPy batches, and three or more EOS tokens on end are left "
    "alone. So are two, in rows that bring no attention mask. Data workers that are spawned need "
    "`trainfix run`.",
    fingerprint=Fingerprint(COLLATE, digests=["2623f77c206d", "f70fefdb81ad"]),
)
states.keep(patch)
checkpoints.keep(patch)


@patch.wrap(COLLATE)
def keep_eos(original: Original, self: Any, examples: Any) -> Any:
    batch = original(self, examples)
    restore_eos(patch, self, examples, batch)
    return batch
