from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers import _weighing
from trainfix.patches.transformers._library import NEWEST

patch = Patch(
    "transformers-mean-of-means",
    summary="With accumulation, a micro-batch of few tokens weighs as much as one of many",
    symptoms=[SILENT],
    cause="Each micro-batch's mean is divided by the number of steps. 4.46 cured that only for "
    "the models that divide by `num_items_in_batch`.",
    fix="Weighs each mean by its share of the step's labels. Before 4.46 it fetches the step's "
    "other micro-batches early to count them.",
    affects=releases("transformers", since="4.31", open_through=NEWEST, untested_since="0"),
    unpatched="the labels of short micro-batches weighed more than the others, so the update was "
    "not that of the whole batch.",
    needs=["transformers-accumulation-undivided", *_weighing.NEEDS],
    limits="It knows label smoothing, and PyTorch's unweighted losses over `labels`, but not under "
    "`torch.compile`, `DataParallel` or offloaded activations. It leaves alone a step that spans "
    "two epochs, as one may before 4.47, a step with labels of several kinds, and a run that "
    "replaces `accelerator.backward`. It stops for good at the first loss that scores only some of "
    "the labels, or edited ones. Tasks whose labels look alike weigh by their number of labels, as "
    "they would in one batch. Before 4.46 a step's batches are on the device together, "
    "as they are from then on; and a run is left alone if ranks get their batches by "
    "`dispatch_batches`. Where the model and the data draw on one random generator, fetching early "
    "changes their draws, so it is done only if the rows of the step's first batch differ in "
    "length; `dataloader_num_workers=1` lifts that. Ranks weigh the same unless Trainer counts "
    "across them, and then as it counts: see `transformers-rank-token-mean` and "
    "`transformers-first-label-counted`.",
    fingerprint=Fingerprint(
        _weighing.STEP, digests=["a3c473ec8a14", "d7e3bb7aada7", "ff79913d0564"]
    ),
)


@_weighing.rule(patch, _weighing.AMONG_TOKENS)
def weigh_by_labels(micro: Any) -> None:
    from trainfix.patches.transformers._labels import ratio

    across_ranks = _counts_across_ranks(micro)
    scored = micro.scored() if micro.steps > 1 or across_ranks else None
    counts = None if scored is None else micro.counts_of_window()
    if scored is None or counts is None:
        return
    factor = ratio(scored.count * micro.steps, scored.among(counts), scored.are_the_labels)
    if across_ranks:
        shifts = micro.run.skips_first_label or getattr(micro.trainer, "_loss_shifts_labels", False)
        own = counts[int(shifts)] * micro.trainer.accelerator.num_processes
        factor = factor * ratio(own, micro.count, scored.are_the_labels)
    micro.scale(factor)
    micro.run.trigger_if(patch, factor != 1)


def _counts_across_ranks(micro: Any) -> bool:
    """Whether Trainer has gathered the count already, and in its own way."""
    trainer = micro.trainer
    if micro.count is None or micro.window is None or micro.count is not micro.window.count:
        return False
    counter = getattr(trainer, "_get_num_items_in_batch", trainer.get_batch_samples)
    across = getattr(trainer.args, "average_tokens_across_devices", False)
    is_stock = getattr(counter, "__module__", "") == "transformers.trainer"
    return bool(across and is_stock and trainer.accelerator.num_processes > 1)
