"""What Lightning gets wrong, and no patch corrects."""

from __future__ import annotations

from trainfix.core.faults import CRASH, SILENT, Fault, releases
from trainfix.patches._lightning import Package


def declare(package: Package, newest: str) -> list[Fault]:
    return [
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
