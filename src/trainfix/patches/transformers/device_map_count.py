from __future__ import annotations

from typing import Any

from trainfix.core.bug import Traceback, Trait, occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers._step.run import COUNT

LOSS = "transformers.loss.loss_utils:fixed_cross_entropy"

patch = Patch(
    "transformers-device-map-count",
    summary="Trainer crashes on a model that `device_map` has spread over several GPUs",
    symptoms=[CRASH],
    cause="The count of labels is on the first GPU, and the loss that it divides is on the last.",
    fix="Moves the count to the loss's GPU.",
    affects=releases("transformers", since="4.46.2", fixed="4.47")
    | releases("transformers", since="4.50", fixed="4.53"),
    meets=occasional("device_map on several GPUs", Trait.TRANSFORMERS),
    default_since="0.7.0",
    traceback=Traceback(through="/ num_items_in_batch"),
    errors=["Expected all tensors to be on the same device"],
    limits="It acts in the models' own loss. A loss of yours must move the count itself.",
    fingerprint=Fingerprint(
        LOSS,
        "transformers.trainer:Trainer.get_batch_samples",
        digests=["bfe000edfa34", "cad8e4b68647", "f2254c5b713e"],
    ),
)


@patch.wrap(LOSS)
def move_the_count(original: Original, source: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
    count: Any = args[0] if args else kwargs.get(COUNT)
    device = getattr(count, "device", source.device)
    # torch itself takes a single number from the host.
    if device == source.device or (str(device) == "cpu" and not count.ndim):
        return original(source, target, *args, **kwargs)
    patch.trigger()
    kwargs.pop(COUNT, None)
    return original(source, target, count.to(source.device), *args[1:], **kwargs)
