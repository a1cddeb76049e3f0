from __future__ import annotations

from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases

GATING = "deepspeed.moe.sharded_moe:topkgating"

patch = Patch(
    "deepspeed-moe-topk-drops",
    summary="A gate with k over 2 drops tokens that its experts have room for",
    symptoms=[SILENT],
    cause="An expert keeps the tokens with the highest logits, and one that did not choose it "
    "counts as 0. So that token takes the place of any whose logit is negative.",
    fix="Where the choice would differ, shifts each token's logits so that they are positive and "
    "rank as its probabilities do. The probabilities stay the same.",
    affects=releases("deepspeed", since="0.15.0", fixed="0.19.0"),
    meets=rare("DeepSpeed's MoE with k over 2"),
    default_since="0.4.0",
    unpatched="the gate dropped tokens whose logits were negative, or kept less likely ones.",
    limits="Such a gate reads one more flag from the device in each call.",
    links=["https://github.com/deepspeedai/DeepSpeed/pull/7986"],
    fingerprint=Fingerprint(GATING, digests=["8a11045bb5a3", "57ae227d4201"]),
)
NO_WEIGHT = -100  # a log-probability. Lifting a masked logit would round all the others away.


@patch.wrap(GATING)
def rank_by_probability(
    original: Original,
    logits: Any,
    k: int,
    capacity_factor: float,
    min_capacity: int,
    drop_tokens: bool = True,
    ep_group: Any = None,
    drop_policy: str = "probs",
) -> Any:
    import torch
    from deepspeed.moe.sharded_moe import _capacity

    if drop_tokens and drop_policy == "probs" and len(logits):
        scores = logits.detach()
        room = int(_capacity(scores, torch.tensor(capacity_factor * k), torch.tensor(min_capacity)))
        lift = -scores.logsumexp(dim=1, keepdim=True)
        lift += 1 - (scores + lift).topk(k, dim=1).values.min().clamp(min=NO_WEIGHT)
        if not _kept(scores, k, room).equal(_kept(scores + lift, k, room)):
            patch.trigger()
            logits = logits + lift
    return original(logits, k, capacity_factor, min_capacity, drop_tokens, ep_group, drop_policy)


def _kept(scores: Any, k: int, room: int) -> Any:
    """For each token and expert, whether DeepSpeed would send the one to the other."""
    chosen = scores.new_zeros(scores.shape).scatter_(1, scores.topk(k, dim=1).indices, 1).bool()
    best = scores.masked_fill(~chosen, 0).topk(min(room, len(scores)), dim=0, sorted=False).indices
    return chosen & scores.new_zeros(scores.shape).scatter_(0, best, 1).bool()
