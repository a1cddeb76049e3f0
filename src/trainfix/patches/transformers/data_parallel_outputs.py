from __future__ import annotations

import threading
from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers._library import NEWEST

INSTALL = "transformers.utils.output_capturing:maybe_install_capturing_hooks"
FLAG = "_output_capturing_hooks_installed"

patch = Patch(
    "transformers-data-parallel-outputs",
    summary="Under DataParallel, a model returns each hidden state and attention map several times",
    symptoms=[SILENT, CRASH],
    cause="A model hooks its layers when first asked for those, and notes it on itself. A replica "
    "shares the hooks with the model, and not the note. So every call adds them again.",
    fix="Keeps the note beside the hooks.",
    affects=releases("transformers", since="5.2", open_through=NEWEST),
    meets=occasional("hidden states, on GPUs with no launcher"),
    default_since="0.7.0",
    errors=["selected_image_feature = selected_image_feature[:, 1:]"],
    unpatched="`hidden_states[n]` was another layer's, also for a model such as LLaVA that picks "
    "one itself.",
    fingerprint=Fingerprint(INSTALL, digests=["c5cf329d0ba8"]),
)
_installing = threading.Lock()  # replicas run in threads


@patch.wrap(INSTALL)
def install_once(original: Original, model: Any) -> None:
    if getattr(model, FLAG, False):
        return
    if hasattr(model._forward_hooks, FLAG):
        patch.trigger()
    elif not getattr(model, "_is_replica", False):
        original(model)
    else:
        _install_for_all_replicas(original, model)


def _install_for_all_replicas(original: Original, replica: Any) -> None:
    with _installing:
        if hasattr(replica._forward_hooks, FLAG):
            patch.trigger()
            return
        original(replica)
        for module in replica.modules():  # the models within it have been hooked too
            if getattr(module, FLAG, False):
                setattr(module._forward_hooks, FLAG, True)
