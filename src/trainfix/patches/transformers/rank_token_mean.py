from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers import _weighing
from trainfix.patches.transformers._library import NEWEST

patch = Patch(
    "transformers-rank-token-mean",
    summary="A rank with few tokens weighs as much as one with many",
    symptoms=[SILENT],
    cause="Each rank takes the mean over its own tokens. `average_tokens_across_devices` is off "
    "by default until 4.54, and does nothing for a model that takes no count.",
    fix="Gathers the ranks' counts once a step, and weighs each rank's loss by its share.",
    affects=releases("transformers", since="4.31", open_through=NEWEST, untested_since="0"),
    default=False,
    unpatched="the labels of ranks that had few weighed more than the others, so the update was "
    "not that of the whole batch.",
    needs=["transformers-mean-of-means", *_weighing.NEEDS],
    limits="It costs one small collective a step. It corrects the model's own loss, a sum over "
    "`num_items_in_batch`, and the means that `transformers-mean-of-means` knows, with that "
    "patch's limits. Before 4.46 it always fetches a step's batches early, which may change what "
    "random data draws.",
    fingerprint=Fingerprint(
        _weighing.STEP, digests=["a3c473ec8a14", "d19227e9b139", "ff79913d0564"]
    ),
)


@_weighing.rule(patch, _weighing.AMONG_RANKS)
def weigh_by_rank(micro: Any) -> None:
    from trainfix.patches.transformers._labels import ratio

    trainer, ranks = micro.trainer, micro.trainer.accelerator.num_processes
    counts_across = getattr(trainer.args, "average_tokens_across_devices", False)
    if ranks == 1 or micro.window is None or micro.run.splits_rows:
        return
    if counts_across and micro.window.count is not None:
        return
    if "ranks" not in micro.window.totals:
        micro.window.totals["ranks"] = _gather(micro)
    own, everyones = micro.window.totals["ranks"]
    all_know, scored = everyones[3] == ranks, micro.scored()
    if scored is not None:
        usable = all_know & scored.are_the_labels.to(all_know.device)
        factor = ratio(scored.among(own).to(own.device) * ranks, scored.among(everyones), usable)
    elif _is_over_the_count(micro):
        factor = ratio(own[2] * ranks, everyones[2], all_know)
    else:
        return
    micro.scale(factor)
    micro.run.trigger_if(patch, factor != 1)


def _is_over_the_count(micro: Any) -> bool:
    from trainfix.patches.transformers import _means

    if not (micro.is_the_models and micro.was_given_the_count):
        return all(one.is_over(micro.count) for one in micro.summands)
    return not (_means.is_surely_a_mean(micro.summands) or _means.is_a_plain_sum(micro.summands))


def _gather(micro: Any) -> tuple[Any, Any]:
    """The labels, those but each row's first, Trainer's count, and 1. Zeros if they are unknown."""
    import torch

    own = torch.zeros(4, dtype=torch.long, device=micro.trainer.args.device)
    counts = micro.counts_of_window(at_any_cost=True)
    if counts is not None:
        own[:2], own[3] = counts, 1
        own[2] = 0 if micro.count is None else micro.count
    return own, micro.trainer.accelerator.gather(own).view(-1, len(own)).sum(0)
