from __future__ import annotations

import threading
import weakref
from typing import Any, Iterator

from trainfix.core.bug import Traceback, Trait, common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches.transformers._checkpointed import trainable_weights
from trainfix.patches.transformers._library import NEWEST

WRAP = "transformers.trainer:Trainer._wrap_model"
DDP = "torch.nn.parallel.distributed"

patch = Patch(
    "transformers-checkpointing-ddp",
    summary="On several ranks, LoRA with gradient checkpointing marks a weight as ready twice",
    symptoms=[CRASH],
    cause="DistributedDataParallel's search for unused weights cannot see into a reentrant "
    "checkpoint. Trainer turns it off for a `PreTrainedModel`, but not for a wrapper like PEFT's.",
    fix="Shows the search the weights of each reentrant checkpoint that the output depends on.",
    affects=releases("transformers", since="4.31", open_through=NEWEST, untested_since="0"),
    meets=common("LoRA, checkpointing, several ranks", Trait.RANKS),
    default_since="0.4.0",
    traceback=Traceback(through=r"transformers/trainer\.py"),
    errors=["Expected to mark a variable ready only once"],
    limits="Only where Trainer chose to search, and not you. A model that leaves weights unused "
    "inside a checkpointed layer, or runs one layer twice, needs `use_reentrant=False`.",
    fingerprint=Fingerprint(WRAP, digests=["59916329ed75", "8c155ab83d72", "9849eb0c83cf"]),
)
_searched: weakref.WeakSet[Any] = weakref.WeakSet()  # models, by Trainer's choice
_call = threading.local()


@patch.wrap(WRAP)
def note_the_model(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    model = original(self, *args, **kwargs)
    options = getattr(self.accelerator, "ddp_handler", None)
    is_guess = self.args.ddp_find_unused_parameters is None and self.args.world_size > 1
    searches = getattr(options, "find_unused_parameters", False)
    if is_guess and searches and any(map(_hides_trainable_weights, model.modules())):
        _searched.add(model)
    return model


@patch.wrap(f"{DDP}:_find_tensors")
def add_the_hidden_weights(original: Original, obj: Any) -> Any:
    """The search starts from what this returns, and a view leads it to its weight."""
    if not _searched or getattr(_call, "is_nested", False):
        return original(obj)
    with override_name(vars(_call), "is_nested", True):
        outputs = list(original(obj))
    hidden = [weight.view_as(weight) for weight in _hidden_behind(outputs)]
    if hidden:
        patch.trigger()
    return outputs + hidden


def _hidden_behind(outputs: list[Any]) -> Iterator[Any]:
    from torch.utils.checkpoint import CheckpointFunction

    nodes = [output.grad_fn for output in outputs]
    visited = set()
    while nodes:
        node = nodes.pop()
        if node is not None and node not in visited:
            visited.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
            if getattr(node, "_forward_cls", None) is CheckpointFunction:
                yield from trainable_weights(node.run_function)


def _hides_trainable_weights(module: Any) -> bool:
    import torch

    if not vars(module).get("gradient_checkpointing"):  # PEFT's wrappers pass `getattr` on
        return False
    if not _is_reentrant(getattr(module, "_gradient_checkpointing_func", None)):
        return False
    # The flag is on each layer, or on the model that lists them.
    stacks = [child for child in module.children() if isinstance(child, torch.nn.ModuleList)]
    return any(
        weight.requires_grad for stack in stacks or [module] for weight in stack.parameters()
    )


def _is_reentrant(function: Any) -> bool:
    """Before 4.35 there is no function: models call torch's, whose default that is."""
    asked = getattr(function, "keywords", {}).get("use_reentrant")
    if asked is not None:
        return bool(asked)
    home = getattr(getattr(function, "func", function), "__module__", None)
    return function is None or home == "torch.utils.checkpoint"
