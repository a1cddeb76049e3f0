from __future__ import annotations

import os
from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name

LOAD = "transformers.trainer:Trainer._load_best_model"

patch = Patch(
    "transformers-best-model-sharded",
    summary="`load_best_model_at_end` keeps the last weights of a model that takes several files",
    symptoms=[SILENT],
    cause="Trainer looks for the index of `.bin` files, and not for that of safetensors. It warns "
    "that it could not locate the best model, and the script saves the last one as the best.",
    fix="Has it look for the index that is there.",
    affects=releases("transformers", since="4.31", fixed="4.41", untested_since="4.28"),
    meets=common("load_best_model_at_end above 5 GB"),
    default_since="0.7.0",
    errors=["Could not locate the best model at"],
    unpatched="the run ended with its last weights, and not its best.",
    limits="Under ZeRO-3, 4.31 reads such files into the partitioned model, which fails after the "
    "last step. There, turn `load_best_model_at_end` off, and load the best checkpoint yourself.",
    fingerprint=Fingerprint(LOAD, digests=["5e6a317e020d", "eba86178604a"]),
)


@patch.wrap(LOAD)
def look_for_safetensors(original: Original, self: Any) -> Any:
    from transformers import trainer

    usual, safe = (
        os.path.isfile(os.path.join(self.state.best_model_checkpoint, index))
        for index in (trainer.WEIGHTS_INDEX_NAME, trainer.SAFE_WEIGHTS_INDEX_NAME)
    )
    if usual or not safe:
        return original(self)
    load = trainer.load_sharded_checkpoint

    def load_the_shards(*args: Any, **kwargs: Any) -> Any:
        patch.trigger()
        return load(*args, **kwargs)

    with override_name(vars(trainer), "WEIGHTS_INDEX_NAME", trainer.SAFE_WEIGHTS_INDEX_NAME):  # noqa: SIM117
        with override_name(vars(trainer), "load_sharded_checkpoint", load_the_shards):
            return original(self)
