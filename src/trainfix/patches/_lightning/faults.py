"""What Lightning gets wrong, and no patch corrects."""

from __future__ import annotations

from trainfix.core.faults import CRASH, SILENT, Fault, releases
from trainfix.patches._lightning import Package


def declare(package: Package, newest: str) -> list[Fault]:
    return [
        Fault(
            package.patch_id("short-last-window"),
            SILENT,
            releases(package.library, since=package.oldest, open_through=newest),
            "If `accumulate_grad_batches` does not divide an epoch's batches, the short last "
            "window is divided as if it were whole, so that step's gradient is too small",
            "Set `limit_train_batches` to a multiple of `accumulate_grad_batches`.",
        ),
        Fault(
            package.patch_id("resume-random-state"),
            SILENT,
            releases(package.library, since=package.oldest, open_through=newest),
            "A checkpoint holds no random state, so a resumed run with dropout or `shuffle=True` "
            "differs from an unbroken one, and with a fixed seed repeats its first epochs' draws",
            "Shuffle with a `DistributedSampler`, and seed from `global_step` and the rank in "
            "`on_train_batch_start`.",
        ),
        Fault(
            package.patch_id("resume-plateau-epoch"),
            SILENT,
            releases(package.library, since=package.oldest, open_through=newest),
            "A checkpoint from an epoch's end is written before `ReduceLROnPlateau` sees that "
            "epoch's metric, so a resumed run misses that step and any cut of the rate in it",
        ),
        Fault(
            package.patch_id("last-checkpoint-stale"),
            SILENT,
            releases(package.library, since="2.6", open_through=newest),
            "With `monitor` and `save_last=True`, `last.ckpt` is written only when the metric "
            "improves, so a resume from it goes back to the best epoch",
            "Put `save_last=True` on a second `ModelCheckpoint`, with no `monitor`.",
        ),
        Fault(
            package.patch_id("swa-without-max-epochs"),
            SILENT,
            releases(package.library, since=package.oldest, fixed="2.6.1"),
            "`StochasticWeightAveraging` averages nothing when `max_epochs` is -1",
            "Set `max_epochs`.",
        ),
        Fault(
            package.patch_id("fabric-wrapped-sampler-reset"),
            SILENT,
            releases(package.library, since="2.6.1", open_through=newest),
            "On several devices, Fabric overwrites the epoch that a script gave its own sampler "
            "with its count of passes, so a resumed run repeats the first epochs' samples",
            f"Turn on `{package.patch_id('fabric-sampler-epoch')}`, and call `set_epoch` on the "
            "`sampler` of the loader that Fabric returned.",
        ),
        Fault(
            package.patch_id("static-graph-manual-no-sync"),
            CRASH,
            releases(package.library, since="2.6", open_through=newest),
            "With manual optimization and `static_graph=True`, a first backward that is not to "
            "synchronize fails an assertion in DDP",
            "Let the very first backward synchronize.",
        ),
        Fault(
            package.patch_id("async-checkpoint-second-fit"),
            CRASH,
            releases(package.library, since=package.oldest, fixed="2.5.4"),
            "`AsyncCheckpointIO` cannot save in a second `fit`: its thread pool has been shut down",
            "Make a new plugin for each `fit`.",
        ),
    ]
