"""Rank 0's copies of the small trained weights that the script has gathered from ZeRO-3.

Many scripts gather the weights on all ranks, and then call `save_pretrained` on rank 0 alone.
"""

from __future__ import annotations

import weakref
from typing import Any, Sequence

from trainfix.patches._saving.call import State

MOST_ELEMENTS = 1 << 22  # above any usual adapter's matrix, and below an embedding

_copies: dict[int, Any] = {}  # by the weight's id


def remember(weights: Sequence[Any]) -> None:
    """Not from a gather that has other weights too, such as the one for each `generate`."""
    import torch.distributed as dist

    is_adapter = all(w.requires_grad and 0 < w.numel() <= MOST_ELEMENTS for w in weights)
    if weights and is_adapter and dist.get_rank(weights[0].ds_process_group) == 0:
        for weight in weights:
            if id(weight) not in _copies:
                weakref.finalize(weight, _copies.pop, id(weight), None)
            _copies[id(weight)] = weight.detach().to("cpu", copy=True)


def recall(weights: State) -> State | None:
    """None unless this rank's shard of every one shows that there has been no update since."""
    for weight in weights.values():
        if id(weight) not in _copies or weight.ds_tensor.numel() == 0:  # it may be on NVMe
            return None
        shard = weight.ds_tensor.detach().cpu()[: weight.ds_numel]
        if not shard.equal(_copies[id(weight)].flatten()[: len(shard)].to(shard.dtype)):
            return None
    return {name: _copies[id(weight)] for name, weight in weights.items()}
