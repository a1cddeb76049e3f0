"""What Lightning gets wrong, and no patch corrects."""

from __future__ import annotations

from trainfix.core.faults import CRASH, Fault, releases
from trainfix.patches._lightning import Package


def declare(package: Package, newest: str) -> list[Fault]:
    return [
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
