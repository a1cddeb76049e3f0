from __future__ import annotations

from typing import Any

from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers._library import NEWEST

WRAP = "transformers.trainer:Trainer._wrap_model"

patch = Patch(
    "transformers-checkpointing-ddp",
    summary="On several ranks, LoRA with gradient checkpointing marks a weight as ready twice",
    symptoms=[CRASH],
    cause="DistributedDataParallel's search for unused weights cannot see into a reentrant "
    "checkpoint. Trainer turns it off for a `PreTrainedModel`, but not for a wrapper like PEFT's.",
    fix="Turns it off for any model that has trainable weights in a reentrant checkpoint.",
    affects=releases("transformers", since="4.31", open_through=NEWEST, untested_since="0"),
    errors=["Expected to mark a variable ready only once"],
    limits="A `ddp_find_unused_parameters` that you set is kept, and a checkpoint function of "
    "your own is left alone. A model that really leaves weights unused needs "
    "`use_reentrant=False`.",
    fingerprint=Fingerprint(WRAP, digests=["59916329ed75", "8c155ab83d72", "9849eb0c83cf"]),
)


@patch.wrap(WRAP)
def stop_the_search(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    model = original(self, *args, **kwargs)
    options = getattr(self.accelerator, "ddp_handler", None)
    is_guess = self.args.ddp_find_unused_parameters is None and self.args.world_size > 1
    searches = getattr(options, "find_unused_parameters", False)
    if is_guess and searches and any(map(_hides_trainable_weights, model.modules())):
        options.find_unused_parameters = False  # type: ignore[union-attr]
        patch.trigger()
    return model


def _hides_trainable_weights(module: Any) -> bool:
    import torch

    if not vars(module).get("gradient_checkpointing"):  # PEFT's wrappers pass `getattr` on
        return False
    if not _is_reentrant(getattr(module, "_gradient_checkpointing_func", None)):
        return False
    # The flag is on each layer, or on the model that lists them.
    stacks = [one for one in module.children() if isinstance(one, torch.nn.ModuleList)]
    return any(weight.requires_grad for one in stacks or [module] for weight in one.parameters())


def _is_reentrant(function: Any) -> bool:
    """Before 4.35 there is no function: models call torch's, whose default that is."""
    asked = getattr(function, "keywords", {}).get("use_reentrant")
    if asked is not None:
        return bool(asked)
    home = getattr(getattr(function, "func", function), "__module__", None)
    return function is None or home == "torch.utils.checkpoint"
