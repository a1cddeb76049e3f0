"""What Lightning gets wrong, and no patch corrects."""

from __future__ import annotations

from trainfix.core.bug import CRASH, SILENT, Fault, occasional, rare, releases
from trainfix.patches._routes import raised_through
from trainfix.patches.lightning._library import NEWEST
from trainfix.patches.lightning._package import PACKAGES, Package


def _faults_of(package: Package) -> list[Fault]:
    return [
        Fault(
            package.patch_id("resume-skips-validation"),
            summary="A resume from an `every_n_train_steps` checkpoint skips a validation that is "
            "due at that step, so the best checkpoint and early stopping miss its metric",
            symptoms=[SILENT],
            affects=releases(package.library, since="2.5", open_through=NEWEST),
            meets=occasional("a resume at a validation's step"),
            advice="Resume from a checkpoint that was saved after that validation.",
        ),
        raised_through(
            rf"\b{package.library}/.*manual_backward",
            Fault(
                package.patch_id("static-graph-manual-no-sync"),
                summary="With manual optimization and `static_graph=True`, a first backward that "
                "is not to synchronize fails an assertion in DDP",
                symptoms=[CRASH],
                affects=releases(package.library, since="2.6", open_through=NEWEST),
                meets=rare("static_graph, manual optimization"),
                errors=["expect_autograd_hooks_ INTERNAL ASSERT FAILED"],
                advice="Let the very first backward synchronize.",
            ),
        ),
        raised_through(
            rf"\b{package.library}/\S*async_plugin\.py",
            Fault(
                package.patch_id("async-checkpoint-second-fit"),
                summary="`AsyncCheckpointIO` cannot save in a second `fit`: its thread pool has "
                "been shut down",
                symptoms=[CRASH],
                affects=releases(package.library, since=package.oldest, fixed="2.5.4"),
                meets=rare("AsyncCheckpointIO, a second fit"),
                errors=["cannot schedule new futures after shutdown"],
                advice="Make a new plugin for each `fit`.",
            ),
        ),
    ]


FAULTS = [fault for package in PACKAGES.values() for fault in _faults_of(package)]
