from __future__ import annotations

from typing import Any

from trainfix.core.bug import Traceback, rare
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_attributes

WRITE = "transformers.modelcard:TrainingSummary.to_model_card"

patch = Patch(
    "transformers-model-card-no-datasets",
    summary="`create_model_card` and `push_to_hub` fail on an empty list of datasets",
    symptoms=[CRASH],
    cause="The card names the last dataset of the list. Axolotl passes none for local files.",
    fix="Calls the dataset unknown, as later releases do.",
    affects=releases("transformers", since="4.31", fixed="4.49", untested_since="4.6"),
    meets=rare("a model card with no dataset"),
    traceback=Traceback(through="to_model_card"),
    default_since="0.7.0",
    errors=["IndexError: list index out of range"],
    fingerprint=Fingerprint(WRITE, digests=["dfa00bb6a97c"]),
)


@patch.wrap(WRITE)
def call_it_unknown(original: Original, self: Any) -> Any:
    if not isinstance(self.dataset, (list, tuple)) or self.dataset:
        return original(self)
    patch.trigger()
    with override_attributes(self, dataset=None):
        return original(self)
