from __future__ import annotations

import sys
from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches._saving.call import SAVE_ADAPTER, State
from trainfix.patches._saving.storage import storable

patch = Patch(
    "peft-non-contiguous",
    summary="An adapter cannot be saved if a weight is not contiguous, as after an SVD or a QR",
    symptoms=[CRASH],
    cause="safetensors refuses such a tensor, and PEFT hands it over as it is.",
    fix="Saves a contiguous copy.",
    affects=releases("peft", since="0.5", fixed="0.19", untested_since="0.4"),
    meets=occasional("an adapter that starts from a decomposition"),
    default_since="0.7.0",
    errors=["You are trying to save a non contiguous tensor"],
    fingerprint=Fingerprint(SAVE_ADAPTER, digests=["3563b823ea58", "b3f92e3cc1cc", "c5365330895d"]),
)


@patch.wrap(SAVE_ADAPTER)
def save_contiguous_copies(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    names = vars(sys.modules["peft.peft_model"])
    save_file = names["safe_save_file"]

    def save_copies(state: State, *args: Any, **kwargs: Any) -> Any:
        copies = storable(state)
        if copies:
            patch.trigger()
        return save_file({**state, **copies}, *args, **kwargs)

    with override_name(names, "safe_save_file", save_copies):
        return original(self, *args, **kwargs)
