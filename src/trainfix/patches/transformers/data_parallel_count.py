from __future__ import annotations

from typing import Any

from trainfix.core.bug import Traceback, Trait, occasional
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers._step.owner import SCATTER
from trainfix.patches.transformers._step.run import COUNT

patch = Patch(
    "transformers-data-parallel-count",
    summary="On several GPUs with no launcher, Trainer crashes, or trains on one GPU's rows",
    symptoms=[SILENT, CRASH],
    cause="DataParallel splits every tensor among its replicas, and `num_items_in_batch` is a "
    "single number. That raises at first. From 4.51 it gives one part, so one replica runs.",
    fix="Gives each replica a copy of the count.",
    affects=releases("transformers", since="4.46.2", fixed="4.47")
    | releases("transformers", since="4.50", fixed="4.57"),
    meets=occasional("several GPUs with no launcher", Trait.TRANSFORMERS),
    default_since="0.7.0",
    traceback=Traceback(through=r"transformers/trainer\.py"),
    errors=["chunk expects at least a 1-dimensional tensor"],
    unpatched="only the first GPU's share of each batch was trained on.",
    needs=["transformers-data-parallel-loss"],
    fingerprint=Fingerprint(
        "transformers.trainer:Trainer.get_batch_samples",
        digests=["65c724a4d233", "6955c1c567cc", "a6a32e0f6858", "bb26e0730294"],
    ),
)


# Inside, so that the other sees how many replicas there are in the end.
@patch.wrap(SCATTER, inside=["transformers-data-parallel-loss"])
def copy_the_count(original: Original, self: Any, inputs: Any, kwargs: Any, device_ids: Any) -> Any:
    count: Any = (kwargs or {}).get(COUNT)
    if len(device_ids) > 1 and hasattr(count, "numel") and count.numel() == 1:
        patch.trigger(changed_result=count.dim() > 0)
        kwargs = {**kwargs, COUNT: count.reshape(1).expand(len(device_ids))}
    return original(self, inputs, kwargs, device_ids)
